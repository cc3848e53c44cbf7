"""Checks the network that a cluster asks for."""

from collections.abc import Sequence
from ipaddress import IPv4Network

from marram.cloud.ec2.cidrs import PRIVATE_RANGES, parse_block
from marram.cloud.ec2.interfaces import usable_groups
from marram.cloud.ec2.records import Subnet, Vpc
from marram.cloud.eks.errors import as_invalid_parameter, invalid_parameter
from marram.cloud.transaction import Transaction

MAX_GROUPS = 5
MAX_PUBLIC_CIDRS = 40
SERVICE_NETMASKS = range(12, 25)
DEFAULT_SERVICE_CIDRS = ("10.100.0.0/16", "172.20.0.0/16")


def vpc_of(tx: Transaction, subnets: Sequence[Subnet]) -> Vpc:
    first = subnets[0]
    for subnet in subnets:
        if subnet.vpc_id != first.vpc_id:
            raise invalid_parameter(
                f"Subnets specified must belong to the same VPC, but {first.id} is in "
                f"{first.vpc_id} and {subnet.id} is in {subnet.vpc_id}."
            )
    if all(subnet.zone == first.zone for subnet in subnets):
        raise invalid_parameter(
            f"Subnets specified must be in at least two different AZs, but all are in {first.zone}."
        )
    return tx.require(Vpc, first.vpc_id)


def extra_groups(tx: Transaction, vpc: Vpc, ids: Sequence[str]) -> tuple[str, ...]:
    if len(ids) > MAX_GROUPS:
        raise invalid_parameter(f"A cluster may have {MAX_GROUPS} security groups, not {len(ids)}.")
    with as_invalid_parameter():
        return usable_groups(tx, vpc.id, ids) if ids else ()


def public_cidrs(texts: Sequence[str]) -> tuple[str, ...]:
    if len(texts) > MAX_PUBLIC_CIDRS:
        raise invalid_parameter(
            f"publicAccessCidrs may have {MAX_PUBLIC_CIDRS} blocks, not {len(texts)}."
        )
    return tuple(dict.fromkeys(str(_block(text)) for text in texts)) or ("0.0.0.0/0",)


def service_cidr(vpc: Vpc, text: str | None) -> str:
    """Like EKS, the default keeps out of the private range that the VPC is in."""
    if not text:
        in_ten = IPv4Network(vpc.cidrs[0]).overlaps(IPv4Network(PRIVATE_RANGES[0]))
        text = DEFAULT_SERVICE_CIDRS[in_ten]
    block = _block(text)
    private = any(block.subnet_of(IPv4Network(each)) for each in PRIVATE_RANGES)
    if not private or block.prefixlen not in SERVICE_NETMASKS or str(block) != text:
        raise invalid_parameter(
            f"The serviceIpv4Cidr {text} must be a block of /12 to /24, with no host bits set, "
            f"within one of {', '.join(PRIVATE_RANGES)}."
        )
    for cidr in vpc.cidrs:
        if block.overlaps(IPv4Network(cidr)):
            raise invalid_parameter(f"The serviceIpv4Cidr {text} overlaps {cidr} of {vpc.id}.")
    return text


def _block(text: str) -> IPv4Network:
    with as_invalid_parameter():
        return parse_block(text)
