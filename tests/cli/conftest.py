import functools
import json
import os
import ssl
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from dataclasses import asdict, dataclass
from unittest import mock

import httpx
import pytest

from marram.cli.aws import Aws
from marram.cli.main import main
from marram.controllers.all import controllers
from marram.controllers.kube_clients import KubeClients
from marram.daemon.errors import UserError
from marram.daemon.home import Connection, Home
from marram.images.cache import Cache
from marram.images.recipes import DEBIAN, KUBERNETES, RUNC, SYSTEM
from tests.support.cloud import Cloud, botocore_session
from tests.support.stand_ins import FakeHost, FakeKube


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def home(tmp_path):
    """An empty MARRAM_HOME and MARRAM_CACHE, at paths that a shell must have quoted."""
    home = Home(tmp_path / "it's a $(home)")
    home.root.mkdir()
    variables = {
        "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME": str(tmp_path / "user"),
        "MARRAM_HOME": str(home.root),
        "MARRAM_CACHE": str(tmp_path / "the cache"),
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with mock.patch.dict(os.environ, variables, clear=True):
        yield home


@pytest.fixture
def cache(home, tmp_path):
    """Has every layer, each of them empty."""
    cache = Cache(tmp_path / "the cache")
    for recipe in (DEBIAN, SYSTEM, RUNC, *KUBERNETES.values()):
        cache.tree(recipe).mkdir(parents=True)
    return cache


@pytest.fixture
def installed(home, cache):
    """What `marram up` leaves for clients, of a service that is not running."""
    connection = Connection(
        "https://api.test.marram.internal", "198.18.0.1", "eu-west-1", "AKIATEST", "se'cret/$x"
    )
    _install(home, connection)
    return connection


@pytest.fixture
def cloud(home, cache, tmp_path, monkeypatch):
    """A service that answers, on loopback. It has no host, so nothing in it starts."""
    with closing(Cloud(tmp_path)) as cloud:
        keys = cloud.credentials.access_key_id, cloud.credentials.secret_access_key
        _install(home, Connection(cloud.endpoint, "127.0.0.1", cloud.region, *keys))
        home.ca_certificate.write_text(cloud.ca_bundle.read_text())
        monkeypatch.setattr("marram.cli.running.answers", lambda home: True)
        monkeypatch.setattr("marram.cli.admin.request", functools.partial(_request, cloud))
        yield cloud


@pytest.fixture
def reused_clients(monkeypatch):
    """Making them would take most of these tests' time."""
    loader = botocore_session().get_component("data_loader")
    monkeypatch.setattr("marram.cli.aws._bundled_models", lambda: loader)
    monkeypatch.setattr("marram.cli.aws.Aws", functools.cache(Aws))


@pytest.fixture
def host(cloud):
    kubes = defaultdict(FakeKube)
    host = FakeHost(cloud.database, kubes)
    every = controllers(
        cloud.database,
        KubeClients(cloud.database, lambda _, keys: kubes[keys.id]),
        cloud.blobs,
        cloud.cache,
    )
    cloud.start([*host.reconcilers(), *(each for each in every if each.name != "collector")])
    return host


@pytest.fixture
def marram(monkeypatch, capsys):
    """Runs a command in this process. An exception that would be a traceback fails the test."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["/opt/bin/marram", *arguments])
        code = 0
        try:
            main()
        except SystemExit as ending:
            code = ending.code
        out, err = capsys.readouterr()
        return Outcome(1, out, err + code) if isinstance(code, str) else Outcome(code, out, err)

    return run


@pytest.fixture
def marram_process():
    """Runs a command in a process of its own, where the service counts as answering."""

    def run(*arguments, prelude="", **variables):
        script = (
            f"{prelude}\n"
            "import marram.cli.main, marram.cli.running\n"
            "marram.cli.running.answers = lambda home: True\n"
            "marram.cli.main.main()"
        )
        command = [sys.executable, "-c", script, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
        return Outcome(done.returncode, done.stdout, done.stderr)

    return run


def _request(cloud, home, method, path, headers, body):
    """Marram's own actions go to the cloud's port, and not to 443."""
    trusting = ssl.create_default_context(cafile=cloud.ca_bundle)
    with httpx.Client(verify=trusting, trust_env=False) as client:
        answer = client.request(method, cloud.endpoint + path, headers=headers, content=body)
    if answer.is_error:
        raise UserError(answer.text)
    return answer.content


def _install(home, connection):
    home.client.mkdir()
    home.connection_file.write_text(json.dumps(asdict(connection)))
