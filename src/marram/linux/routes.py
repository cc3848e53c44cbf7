"""The host's main IPv4 routing table."""

import socket
import sys
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

LINK_PREFIX = "marram-"


@dataclass(frozen=True)
class Route:
    link: str
    destination: IPv4Network


def routes() -> list[Route]:
    rows = [line.split() for line in Path("/proc/net/route").read_text().splitlines()[1:]]
    return [Route(row[0], IPv4Network(f"{_address(row[1])}/{_address(row[7])}")) for row in rows]


def is_routed_to_marram(address: str) -> bool:
    return any(
        route.link.startswith(LINK_PREFIX) and IPv4Address(address) in route.destination
        for route in routes()
    )


def _address(hexadecimal: str) -> str:
    return socket.inet_ntoa(int(hexadecimal, 16).to_bytes(4, sys.byteorder))
