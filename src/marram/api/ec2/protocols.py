"""Reads the protocol and the ports of a security group's rule, or of a network ACL's entry."""

from marram.cloud.ec2.security_groups import ALL_PROTOCOLS, PORTED_PROTOCOLS
from marram.wire.errors import AwsError

PROTOCOL_NUMBERS = {"icmp": "1", "tcp": "6", "udp": "17", "icmpv6": "58"}
_PROTOCOLS = {
    **{str(number): str(number) for number in range(256)},
    **{name: name for name in (ALL_PROTOCOLS, *PORTED_PROTOCOLS)},
    **{number: name for name, number in PROTOCOL_NUMBERS.items()},
    "all": ALL_PROTOCOLS,
}


def protocol_named(given: str) -> str:
    if protocol := _PROTOCOLS.get(given.lower()):
        return protocol
    raise AwsError(
        "InvalidParameterValue",
        f"Invalid IP protocol '{given}': give tcp, udp, icmp, icmpv6, a number, or -1 for all.",
    )


def checked_ports(protocol: str, low: int, high: int) -> tuple[int, int]:
    """For ICMP the two are the type and the code. Other protocols have none, and ignore them."""
    if protocol not in PORTED_PROTOCOLS:
        return -1, -1
    if protocol in ("tcp", "udp"):
        if not 0 <= low <= high <= 65535:
            raise AwsError(
                "InvalidParameterValue",
                f"Invalid {protocol} port range {low} to {high}: "
                "give both ports, in order, from 0 to 65535.",
            )
    elif not (-1 <= low <= 255 and -1 <= high <= 255) or (low == -1 and high != -1):
        raise AwsError(
            "InvalidParameterValue",
            f"Invalid ICMP type {low} and code {high}: each is 0 to 255, or -1 for all, "
            "and all types take all codes.",
        )
    return low, high
