"""The VPC that a new AWS account finds in a region: a public subnet in every zone."""

from ipaddress import IPv4Network

from marram.cloud.ec2.records import InternetGateway, Route, RouteTable, Vpc
from marram.cloud.ec2.security_groups import ANYWHERE
from marram.cloud.ec2.subnets import new_subnet
from marram.cloud.ec2.vpcs import new_vpc
from marram.cloud.ec2.zones import zone_names
from marram.cloud.record import new_id
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

CIDR = "172.31.0.0/16"
SUBNET_NETMASK = 20


def find_default_vpc(tx: Transaction, account: str, region: str) -> Vpc | None:
    return tx.find(Vpc, account=account, region=region, is_default=True)


def create_default_vpc(tx: Transaction, account: str, region: str) -> Vpc:
    if existing := find_default_vpc(tx, account, region):
        raise AwsError(
            "DefaultVpcAlreadyExists", f"{existing.id} is already the default VPC in {region}."
        )
    vpc = tx.update(new_vpc(tx, account, region, CIDR, {}), is_default=True, dns_hostnames=True)
    blocks = IPv4Network(CIDR).subnets(new_prefix=SUBNET_NETMASK)
    for zone, block in zip(zone_names(region), blocks, strict=False):
        tx.update(new_subnet(tx, vpc, str(block), zone, {}), is_default=True, map_public_ip=True)
    gateway = tx.put(
        InternetGateway(id=new_id("igw"), account=account, region=region, vpc_id=vpc.id)
    )
    (table,) = tx.all(RouteTable, vpc_id=vpc.id)
    tx.update(table, routes=(Route(destination=ANYWHERE, gateway_id=gateway.id),))
    return vpc
