"""Subnets."""

from collections.abc import Mapping
from ipaddress import IPv4Network

from marram.cloud.ec2.cidrs import NETMASKS, parse_block
from marram.cloud.ec2.records import Subnet, Vpc
from marram.cloud.record import new_id
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError


def new_subnet(tx: Transaction, vpc: Vpc, cidr: str, zone: str, tags: Mapping[str, str]) -> Subnet:
    block = parse_block(cidr)
    if block.prefixlen not in NETMASKS or not within(vpc, block):
        raise AwsError(
            "InvalidSubnet.Range",
            f"The CIDR '{cidr}' is invalid: it must be /16 to /28, and within a block of "
            f"{vpc.id} ({', '.join(vpc.cidrs)}).",
        )
    for other in tx.all(Subnet, vpc_id=vpc.id):
        if block.overlaps(IPv4Network(other.cidr)):
            raise AwsError(
                "InvalidSubnet.Conflict",
                f"The CIDR '{cidr}' conflicts with {other.id} ({other.cidr}).",
            )
    return tx.put(
        Subnet(
            id=new_id("subnet"),
            account=vpc.account,
            region=vpc.region,
            tags=dict(tags),
            vpc_id=vpc.id,
            cidr=str(block),
            zone=zone,
        )
    )


def within(vpc: Vpc, block: IPv4Network) -> bool:
    return any(block.subnet_of(IPv4Network(cidr)) for cidr in vpc.cidrs)
