"""How a command finds a cluster, and reaches its API server."""

import ssl
from base64 import b64decode
from functools import partial
from pathlib import Path

from marram.assembly.waiting import Description
from marram.cli.admin import call_admin
from marram.cli.kubeconfig import add_context
from marram.cli.running import await_name
from marram.daemon.home import Connection, Home
from marram.kube.contexts import Access, BearerToken
from marram.wire.eks_token import make_token
from marram.wire.sigv4 import Credentials


def kube_access(connection: Connection, cluster: Description) -> Access:
    keys = Credentials(connection.access_key_id, connection.secret_access_key)
    authority = b64decode(cluster["certificateAuthority"]["data"]).decode()
    token = partial(make_token, keys, cluster["name"], _region(cluster))
    return cluster["endpoint"], ssl.create_default_context(cadata=authority), BearerToken(token)


def add_context_for(home: Home, cluster: Description, program: Path | None = None) -> None:
    server, ca_data = cluster["endpoint"], cluster["certificateAuthority"]["data"]
    name, region = cluster["name"], _region(cluster)
    add_context(home, name, region=region, server=server, ca_data=ca_data, program=program)


def set_host_access(home: Home, cluster: Description, *, allowed: bool) -> None:
    call_admin(
        home, "SetHostAccess", cluster=cluster["name"], region=_region(cluster), allowed=allowed
    )
    if not cluster["resourcesVpcConfig"]["endpointPublicAccess"]:
        await_name(cluster["endpoint"].removeprefix("https://"), listed=allowed)


def _region(cluster: Description) -> str:
    return str(cluster["arn"]).split(":")[3]
