"""VPCs, with the parts that each has from the start."""

from collections.abc import Mapping
from ipaddress import IPv4Network

from marram.cloud.ec2.cidrs import NETMASKS, PRIVATE_RANGES, parse_block
from marram.cloud.ec2.records import NetworkAcl, RouteTable, Subnet, Vpc
from marram.cloud.ec2.route_tables import associate, new_route_table
from marram.cloud.ec2.security_groups import ALL_PROTOCOLS, DEFAULT_NAME, add_rule, new_group
from marram.cloud.installation import installation_of
from marram.cloud.record import new_id
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

MAX_BLOCKS = 50
_SPECIAL_RANGES = {
    "0.0.0.0/8": "the unspecified range",
    "127.0.0.0/8": "the loopback range",
    "169.254.0.0/16": "the link-local range",
    "224.0.0.0/4": "the multicast range",
}


def new_vpc(tx: Transaction, account: str, region: str, cidr: str, tags: Mapping[str, str]) -> Vpc:
    block = _usable_block(tx, cidr)
    vpc = tx.put(
        Vpc(id=new_id("vpc"), account=account, region=region, tags=dict(tags), cidrs=(str(block),))
    )
    group = new_group(tx, vpc, DEFAULT_NAME, "default VPC security group", tags={}, owner=vpc.key)
    add_rule(tx, group, egress=False, protocol=ALL_PROTOCOLS, peer_group_id=group.id)
    associate(tx, new_route_table(tx, vpc, {}), None)
    tx.put(
        NetworkAcl(id=new_id("acl"), account=account, region=region, owner=vpc.key, vpc_id=vpc.id)
    )
    return vpc


def add_block(tx: Transaction, vpc: Vpc, cidr: str) -> Vpc:
    block = _usable_block(tx, cidr)
    if len(vpc.cidrs) >= MAX_BLOCKS:
        raise AwsError("CidrLimitExceeded", f"{vpc.id} may have {MAX_BLOCKS} CIDR blocks.")
    for other in vpc.cidrs:
        if block.overlaps(IPv4Network(other)):
            raise AwsError("CidrConflict", f"The CIDR '{cidr}' overlaps {other} of {vpc.id}.")
    for table in tx.all(RouteTable, vpc_id=vpc.id):
        for route in table.routes:
            if IPv4Network(route.destination).subnet_of(block):
                raise AwsError(
                    "CidrConflict",
                    f"The CIDR '{cidr}' covers the route to {route.destination} in {table.id}.",
                )
    for private in map(IPv4Network, PRIVATE_RANGES):
        if block.overlaps(private) and not IPv4Network(vpc.cidrs[0]).overlaps(private):
            raise AwsError(
                "InvalidVpc.Range",
                f"The CIDR '{cidr}' is restricted: a VPC takes blocks of {private} only if its "
                f"primary block is one, and that of {vpc.id} is {vpc.cidrs[0]}.",
            )
    return tx.update(vpc, cidrs=(*vpc.cidrs, str(block)))


def remove_block(tx: Transaction, vpc: Vpc, cidr: str) -> Vpc:
    if cidr == vpc.cidrs[0]:
        raise AwsError(
            "OperationNotPermitted", f"{cidr} is the primary block of {vpc.id}, and must stay."
        )
    for subnet in tx.all(Subnet, vpc_id=vpc.id):
        if IPv4Network(subnet.cidr).overlaps(IPv4Network(cidr)):
            raise AwsError("InvalidCidrBlock.InUse", f"{cidr} of {vpc.id} holds {subnet.id}.")
    return tx.update(vpc, cidrs=tuple(other for other in vpc.cidrs if other != cidr))


def _usable_block(tx: Transaction, cidr: str) -> IPv4Network:
    block = parse_block(cidr)
    if block.prefixlen not in NETMASKS:
        raise AwsError("InvalidVpc.Range", f"The CIDR '{cidr}' is invalid: it must be /16 to /28.")
    installation = installation_of(tx)
    taken = _SPECIAL_RANGES | {installation.cidr: "Marram's own"}
    if installation.lan_network:
        taken[installation.lan_network] = "the site's LAN"
    for special, name in taken.items():
        if block.overlaps(IPv4Network(special)):
            raise AwsError(
                "InvalidVpc.Range", f"The CIDR '{cidr}' is invalid: it overlaps {name}, {special}."
            )
    return block
