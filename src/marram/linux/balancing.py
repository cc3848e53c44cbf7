"""What a host and the init of a load balancer's sandbox tell each other, as lines of JSON."""

from collections.abc import Mapping
from typing import Literal, TypedDict

SOCKET = "\0marram-balancer"
"""An abstract name, which only the load balancer's own network namespace has."""
FOLDER = "/dev/shm"
"""Where HAProxy finds its files. It is memory, so private keys never reach a disk."""
MAX_LINE_BYTES = 64 * 1024 * 1024


class Check(TypedDict):
    kind: Literal["TCP", "HTTP1", "HTTP2", "GRPC"]
    tls: bool
    proxy_protocol: bool
    port: int | None
    path: str
    statuses: list[list[int]]
    """The lowest and the highest of each range that passes."""
    interval: int
    timeout: int
    healthy_threshold: int
    unhealthy_threshold: int


class Server(TypedDict):
    address: str
    port: int
    draining: bool


class Pool(TypedDict):
    """A target group."""

    section: str
    """Its part of HAProxy's configuration, up to the servers."""
    server_options: str
    servers: dict[str, Server]
    """By the id of the target's record."""
    check: Check
    cuts_removed: bool
    cuts_unhealthy: bool
    """Whether the connections of such a server are ended."""


class Orders(TypedDict):
    """All that the load balancer should do. Each replaces the last."""

    configuration: str
    """HAProxy's, but for the pools."""
    ports: list[int]
    """Those on which it has HAProxy listen."""
    files: dict[str, str]
    """Each is named after its content."""
    pools: dict[str, Pool]


class Health(TypedDict):
    state: Literal["healthy", "unhealthy"]
    reason: str | None
    description: str | None


class Report(TypedDict):
    """Sent to a host that connects, and after each change."""

    running: bool
    problem: str | None
    health: dict[str, Health]
    """Of the servers on which the checks have decided."""


def serving(pool: Pool, health: Mapping[str, Health]) -> list[str]:
    """The servers that take new traffic. With none healthy, a pool fails open."""
    candidates = [id for id, server in pool["servers"].items() if not server["draining"]]
    healthy = [id for id in candidates if id in health and health[id]["state"] == "healthy"]
    return healthy or candidates


def shunned(pool: Pool, health: Mapping[str, Health]) -> set[str]:
    """The servers that are left out for being unhealthy."""
    unhealthy = {id for id in pool["servers"] if id in health and health[id]["state"] != "healthy"}
    return unhealthy.difference(serving(pool, health))
