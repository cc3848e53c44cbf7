"""Calls the actions that only Marram has."""

import json
from typing import Any

from marram.daemon.health import request
from marram.daemon.home import Home
from marram.wire.sigv4 import Credentials, HttpRequest, host_of, signed_headers


def call_admin(home: Home, action: str, **arguments: Any) -> Any:
    """A refusal becomes a UserError."""
    target, body = home.connection(), json.dumps(arguments).encode()
    keys = Credentials(target.access_key_id, target.secret_access_key)
    call = HttpRequest(
        "POST", f"/marram/admin/{action}", "", {"host": host_of(target.endpoint)}, body
    )
    headers = signed_headers(keys, call, target.region, "marram")
    return json.loads(request(home, call.method, call.path, headers, body))


def cluster_regions(home: Home) -> dict[str, str]:
    """By the clusters' names. An eksctl file may have put one outside the installation's region."""
    regions: dict[str, str] = call_admin(home, "LocateClusters")
    return regions


def region_of(home: Home, cluster: str) -> str:
    return cluster_regions(home).get(cluster) or home.connection().region
