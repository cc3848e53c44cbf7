"""Reads addresses and CIDR blocks from requests."""

import re
from ipaddress import IPv4Address, IPv4Network, IPv6Network
from typing import TypeVar

from marram.wire.errors import AwsError

NETMASKS = range(16, 29)
"""What a VPC's block or a subnet may have."""

PRIVATE_RANGES = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")

N = TypeVar("N", IPv4Network, IPv6Network)


def parse_cidr(text: str, family: type[N]) -> N:
    """Like AWS, this clears host bits, and takes neither a bare address nor a dotted netmask."""
    try:
        if re.fullmatch(r"[0-9a-fA-F.:]+/[0-9]{1,3}", text):
            return family(text, strict=False)
    except ValueError:
        pass
    version = "IPv4" if family is IPv4Network else "IPv6"
    raise AwsError("InvalidParameterValue", f"'{text}' is not a valid {version} CIDR block.")


def parse_block(text: str) -> IPv4Network:
    return parse_cidr(text, IPv4Network)


def parse_address(text: str) -> IPv4Address:
    try:
        return IPv4Address(text)
    except ValueError:
        raise AwsError("InvalidParameterValue", f"'{text}' is not a valid IPv4 address.") from None
