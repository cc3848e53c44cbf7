"""What programs written against an earlier release use, and Marram itself no longer does."""

import asyncio
import inspect
import socket
import sqlite3
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pkgutil import resolve_name

import pytest

from marram.api.ssm.parameters import IMAGES, VALUES, VARIANTS
from marram.pki.certificates import Subject, issue, new_authority
from marram.pki.tls import context_by_name
from marram.store.sqlite import FORMAT_VERSION, SCHEMA, SqliteStore
from marram.web.registry.server import ENDPOINTS


@pytest.mark.parametrize(
    "name",
    [
        "api.acm.certificates:MAX_CERTIFICATES",
        "api.eks.nodegroup_config:MAX_NODES",
        "api.eks.nodegroup_config:MAX_UNAVAILABLE",
        "api.ssm.parameters:PUBLISHED",
        "cloud.ec2.volumes:MAX_SNAPSHOTS",
        "cloud.ec2.volumes:MAX_VOLUMES",
        "cloud.eks.nodegroups:DRAIN_PATIENCE",
        "controllers.nodegroups:MAX_ISSUES",
        "daemon.service:KEY_BYTES",
        "guest.csi.node.registration:log",
        "host.members:CPU_WEIGHT",
    ],
)
def test_a_constant_is_where_it_was(name):
    assert resolve_name(f"marram.{name}")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("api.eks.nodegroup_config:check_release", "call cluster request custom"),
        ("cloud.eks.addon_upstream:Upstream", "repository chart_version values"),
        ("cloud.reconciling:Loop", "reconciler"),
        ("controllers.nodegroups:Census", "wanted ready settled marked superseded faults delays"),
        ("host.container_snapshots:Use", "pid device"),
        ("host.members:Members", "database site sandboxes networks blobs"),
    ],
)
def test_a_callable_needs_the_arguments_that_it_did(name, arguments):
    parameters = inspect.signature(resolve_name(f"marram.{name}")).parameters.values()
    assert [each.name for each in parameters if each.default is each.empty] == arguments.split()


def test_the_registrys_endpoints_are_functions():
    assert inspect.iscoroutinefunction(ENDPOINTS["GET", "manifests"])


def test_the_first_images_parameters_are_those_that_are_served(cloud):
    name = f"{IMAGES}1.34/{VARIANTS[0]}/recommended"
    assert cloud.client("ssm").get_parameter(Name=name)["Parameter"]["Value"] == VALUES[name]


def test_a_store_that_the_schema_made_opens(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.db")) as db:
        db.executescript(SCHEMA)
        asyncio.run(SqliteStore(tmp_path / "store.db").close())
        assert db.execute("PRAGMA user_version").fetchone() == (FORMAT_VERSION,)


def test_a_listener_takes_a_fixed_identity_for_other_names():
    authority = new_authority("test")
    server = context_by_name({}.get, issue(authority, Subject("api", dns_names=("api.test",))))
    client = ssl.create_default_context(cadata=authority.certificate)
    near, far = socket.socketpair()
    with ThreadPoolExecutor(1) as pool:
        accepted = pool.submit(server.wrap_socket, far, server_side=True)
        with client.wrap_socket(near, server_hostname="api.test") as connection, accepted.result():
            assert connection.getpeercert()["subjectAltName"] == (("DNS", "api.test"),)
