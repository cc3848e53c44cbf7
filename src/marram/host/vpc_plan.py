"""What a VPC's router should do, worked out from the records with no side effect."""

from dataclasses import dataclass
from ipaddress import IPv4Network

from marram.cloud.ec2.records import (
    Instance,
    InternetGateway,
    NetworkInterface,
    PublicAddress,
    RouteTable,
    RouteTableAssociation,
    SecurityGroupRule,
    Subnet,
    Vpc,
)
from marram.cloud.eks.records import Cluster
from marram.cloud.installation import installation_of
from marram.cloud.transaction import Transaction
from marram.host.site import link_name

METADATA_ADDRESS = "169.254.169.254"
AWS_ADDRESS = "169.254.169.250"
"""Where AWS's own host names lead, inside a VPC."""
LINK_LOCAL_DNS = "169.254.169.253"


@dataclass(frozen=True)
class Port:
    """An attached interface."""

    link: str
    address: str
    mac: str
    gateway: str
    delegated: tuple[str, ...]
    """Its prefixes and secondary addresses, as CIDR blocks."""
    public_address: str | None
    group_ids: tuple[str, ...]
    checks_source: bool
    exits: tuple[tuple[str, bool], ...]
    """Its subnet's routes out of the VPC, most specific first, and whether each leads anywhere."""

    @property
    def cidrs(self) -> tuple[str, ...]:
        return (f"{self.address}/32", *self.delegated)


@dataclass(frozen=True)
class VpcPlan:
    cidrs: tuple[str, ...]
    dns_addresses: tuple[str, ...]
    """Empty when the VPC has no DNS support."""
    ports: dict[str, Port]
    """By interface id."""
    rules: dict[str, list[SecurityGroupRule]]
    """By group id, for the groups in use."""
    names: dict[str, str]

    @property
    def holdings(self) -> set[tuple[str, str]]:
        """Each interface's id with each of its addresses and prefixes, public ones included."""
        return {
            (id, cidr)
            for id, port in self.ports.items()
            for cidr in (*port.cidrs, port.public_address)
            if cidr
        }


def dns_address(vpc: Vpc) -> str:
    return str(IPv4Network(vpc.cidrs[0])[2])


def plan_vpc(tx: Transaction, vpc: Vpc) -> VpcPlan:
    interfaces = [each for each in tx.all(NetworkInterface, vpc_id=vpc.id) if each.attached_to]
    groups = {group for interface in interfaces for group in interface.group_ids}
    return VpcPlan(
        cidrs=vpc.cidrs,
        dns_addresses=(dns_address(vpc), LINK_LOCAL_DNS) if vpc.dns_support else (),
        ports={interface.id: _port(tx, interface) for interface in interfaces},
        rules={group: tx.all(SecurityGroupRule, group_id=group) for group in sorted(groups)},
        names=_names(tx, vpc, interfaces),
    )


def public_names(tx: Transaction) -> dict[str, str]:
    installation = installation_of(tx)
    own = (installation.api_name, installation.issuer_name)
    return dict.fromkeys(own, installation.api_address) | {
        cluster.endpoint_name: cluster.public_address
        for cluster in tx.all(Cluster)
        if cluster.public_address
    }


def _port(tx: Transaction, interface: NetworkInterface) -> Port:
    subnet = tx.require(Subnet, interface.subnet_id)
    public = tx.find(PublicAddress, interface_id=interface.id)
    return Port(
        link=link_name("eni", interface.id),
        address=interface.address,
        mac=interface.mac,
        gateway=str(IPv4Network(subnet.cidr)[1]),
        delegated=(*interface.prefixes, *(f"{a}/32" for a in interface.secondary_addresses)),
        public_address=public.id if public else None,
        group_ids=interface.group_ids,
        checks_source=interface.source_dest_check,
        exits=_exits(tx, subnet),
    )


def _exits(tx: Transaction, subnet: Subnet) -> tuple[tuple[str, bool], ...]:
    association = tx.find(RouteTableAssociation, subnet_id=subnet.id) or tx.find(
        RouteTableAssociation, vpc_id=subnet.vpc_id, subnet_id=None
    )
    if association is None:
        return ()
    attached = {gateway.id for gateway in tx.all(InternetGateway, vpc_id=subnet.vpc_id)}
    routes = sorted(
        tx.require(RouteTable, association.route_table_id).routes,
        key=lambda route: -IPv4Network(route.destination).prefixlen,
    )
    return tuple((route.destination, route.gateway_id in attached) for route in routes)


def _names(tx: Transaction, vpc: Vpc, interfaces: list[NetworkInterface]) -> dict[str, str]:
    names = public_names(tx)
    for interface in interfaces:
        if isinstance(instance := tx.by_key(interface.attached_to or ""), Instance):
            names[instance.hostname] = interface.address
    for cluster in tx.all(Cluster, vpc_id=vpc.id):
        if cluster.private_access and (own := tx.get(NetworkInterface, cluster.interface_id)):
            names[cluster.endpoint_name] = own.address
    return names
