"""What a VPC's router should do, worked out from the records with no side effect."""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network

from marram.cloud.ec2.network_acls import acl_of
from marram.cloud.ec2.public_addresses import public_address_of
from marram.cloud.ec2.records import (
    AclEntry,
    Instance,
    InternetGateway,
    NatGateway,
    NetworkInterface,
    Route,
    SecurityGroupRule,
    Subnet,
    Vpc,
)
from marram.cloud.ec2.route_tables import routes_of
from marram.cloud.ecr.names import registry_names
from marram.cloud.eks.records import Cluster
from marram.cloud.elb.records import LoadBalancer
from marram.cloud.installation import installation_of
from marram.cloud.transaction import Transaction
from marram.host.site import link_name

METADATA_ADDRESS = "169.254.169.254"
AWS_ADDRESS = "169.254.169.250"
"""Where AWS's own host names lead, inside a VPC."""
LINK_LOCAL_DNS = "169.254.169.253"


@dataclass(frozen=True)
class Port:
    """The interface of a machine, a control plane or a load balancer."""

    link: str
    subnet_id: str
    address: str
    mac: str
    gateway: str
    delegated: tuple[str, ...]
    """Its prefixes and secondary addresses, as CIDR blocks."""
    public_address: str | None
    group_ids: tuple[str, ...]
    checks_source: bool
    carries_clients: bool = False
    """A network load balancer's. What it sends for a client is answered through it."""

    @property
    def mark(self) -> int:
        """For its packets and its routing table. NAT gateways' marks are far lower."""
        return int(IPv4Address(self.address))

    @property
    def cidrs(self) -> tuple[str, ...]:
        return (f"{self.address}/32", *self.delegated)


@dataclass(frozen=True)
class SubnetPlan:
    cidr: str
    routes: tuple[Route, ...]
    """Those out of the VPC, most specific first."""
    acl_id: str


@dataclass(frozen=True)
class Nat:
    subnet_id: str
    public_address: str


@dataclass(frozen=True)
class VpcPlan:
    cidrs: tuple[str, ...]
    dns_addresses: tuple[str, ...]
    """Empty when the VPC has no DNS support."""
    ports: dict[str, Port]
    """By interface id."""
    internet_gateway_id: str | None
    nats: dict[str, Nat]
    """By gateway id."""
    subnets: dict[str, SubnetPlan]
    """By id, for those that hold a port or a NAT gateway."""
    acls: dict[str, tuple[AclEntry, ...]]
    """By id, for those subnets."""
    rules: dict[str, list[SecurityGroupRule]]
    """By group id, for the groups in use."""
    names: dict[str, str]

    @property
    def public_addresses(self) -> list[str]:
        ports = (port.public_address for port in self.ports.values())
        return [*filter(None, ports), *(nat.public_address for nat in self.nats.values())]

    @property
    def holdings(self) -> set[tuple[str, str]]:
        """Each port's or gateway's id with each of its addresses, public ones included."""
        return {(id, nat.public_address) for id, nat in self.nats.items()} | {
            (id, cidr)
            for id, port in self.ports.items()
            for cidr in (*port.cidrs, port.public_address)
            if cidr
        }


def dns_address(vpc: Vpc) -> str:
    return str(IPv4Network(vpc.cidrs[0])[2])


def plan_vpc(tx: Transaction, vpc: Vpc) -> VpcPlan:
    interfaces = [each for each in tx.all(NetworkInterface, vpc_id=vpc.id) if _has_link(each)]
    gateway = tx.find(InternetGateway, vpc_id=vpc.id)
    nats = tx.all(NatGateway, vpc_id=vpc.id, desired="available") if gateway else []
    subnet_ids = {each.subnet_id for each in interfaces} | {nat.subnet_id for nat in nats}
    subnets = [tx.require(Subnet, id) for id in sorted(subnet_ids)]
    acls = {subnet.id: acl_of(tx, subnet) for subnet in subnets}
    groups = {group for interface in interfaces for group in interface.group_ids}
    return VpcPlan(
        cidrs=vpc.cidrs,
        dns_addresses=(dns_address(vpc), LINK_LOCAL_DNS) if vpc.dns_support else (),
        ports={interface.id: port_of(tx, interface) for interface in interfaces},
        internet_gateway_id=gateway.id if gateway else None,
        nats={nat.id: Nat(nat.subnet_id, nat.public_address) for nat in nats},
        subnets={s.id: SubnetPlan(s.cidr, _routes(tx, s), acls[s.id].id) for s in subnets},
        acls={acl.id: acl.entries for acl in acls.values()},
        rules={group: tx.all(SecurityGroupRule, group_id=group) for group in sorted(groups)},
        names=_names(tx, vpc, interfaces),
    )


def public_names(tx: Transaction) -> dict[str, str]:
    installation = installation_of(tx)
    own = (installation.api_name, installation.issuer_name, *registry_names(tx))
    clusters = {c.endpoint_name: c.public_address for c in tx.all(Cluster) if c.public_address}
    balancers = {b.dns_name: b.addresses[0] for b in tx.all(LoadBalancer, deleting=False)}
    return dict.fromkeys(own, installation.api_address) | clusters | balancers


def _has_link(interface: NetworkInterface) -> bool:
    """A NAT gateway's interface only holds its addresses: the router does its work."""
    holder = interface.attached_to
    return holder is not None and not holder.startswith(NatGateway.key_of(""))


def port_link(interface_id: str) -> str:
    return link_name("eni", interface_id)


def port_of(tx: Transaction, interface: NetworkInterface) -> Port:
    subnet = tx.require(Subnet, interface.subnet_id)
    holder = tx.by_key(interface.attached_to or "")
    carries_clients = isinstance(holder, LoadBalancer) and holder.type == "network"
    return Port(
        link=port_link(interface.id),
        subnet_id=subnet.id,
        address=interface.address,
        mac=interface.mac,
        gateway=str(IPv4Network(subnet.cidr)[1]),
        delegated=(*interface.prefixes, *(f"{a}/32" for a in interface.secondary_addresses)),
        public_address=public_address_of(tx, interface.id),
        group_ids=interface.group_ids,
        checks_source=interface.source_dest_check and not carries_clients,
        carries_clients=carries_clients,
    )


def _routes(tx: Transaction, subnet: Subnet) -> tuple[Route, ...]:
    routes = routes_of(tx, subnet)
    return tuple(sorted(routes, key=lambda route: -IPv4Network(route.destination).prefixlen))


def _names(tx: Transaction, vpc: Vpc, interfaces: list[NetworkInterface]) -> dict[str, str]:
    names = public_names(tx) | dict.fromkeys(registry_names(tx), AWS_ADDRESS)
    for interface in interfaces:
        if isinstance(instance := tx.by_key(interface.attached_to or ""), Instance):
            names[instance.hostname] = interface.address
    for cluster in tx.all(Cluster, vpc_id=vpc.id):
        if cluster.private_access and (own := tx.get(NetworkInterface, cluster.interface_id)):
            names[cluster.endpoint_name] = own.address
    return names
