"""What a VPC's router should do, worked out from the records with no side effect."""

from collections.abc import Mapping
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network

from marram.cloud.address_holders import host_of_interface
from marram.cloud.ec2.nat_gateways import host_of_gateway
from marram.cloud.ec2.network_acls import acl_of
from marram.cloud.ec2.public_addresses import public_address_of
from marram.cloud.ec2.records import (
    AclEntry,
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
from marram.cloud.eks.endpoints import endpoint_cidrs
from marram.cloud.eks.records import Cluster
from marram.cloud.elb.records import LoadBalancer
from marram.cloud.host_links import ETHERNET_MTU
from marram.cloud.installation import installation_of
from marram.cloud.rack import rack_of
from marram.cloud.transaction import Transaction
from marram.host.site import link_name
from marram.host.underlay import host_addresses, overlay_of
from marram.linux.vxlan import LARGEST_TAG, Overlay

METADATA_ADDRESS = "169.254.169.254"
AWS_ADDRESS = "169.254.169.250"
"""Where AWS's own host names lead, inside a VPC."""
LINK_LOCAL_DNS = "169.254.169.253"
PEER_MARKS = int(IPv4Address("224.0.0.0"))
LARGEST_PEER_NUMBER = 0xFF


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
    namespace_id: str = ""
    """That of its holder."""
    moves: bool = False
    """A load balancer's. A host whose service is down does not know where it is now."""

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
class RemoteNat:
    address: str
    """Its private one."""

    @property
    def mark(self) -> int:
        """For the packets that go to it, and their routing table."""
        return int(IPv4Address(self.address))


@dataclass(frozen=True)
class Peer:
    """Another host, as the place to which answers return."""

    address: str
    number: int

    @property
    def hop(self) -> str:
        return f"169.254.0.{self.number}"

    @property
    def mark(self) -> int:
        """With a port's tag in its low bits. No port's own mark is in this range."""
        return PEER_MARKS | self.number << 16


@dataclass(frozen=True)
class Span:
    """The part of a VPC that is on other hosts."""

    overlay: Overlay
    ports: dict[str, Port]
    nats: dict[str, RemoteNat]
    hosts: dict[str, str]
    """The address of each one's host, by the interface's or the gateway's id."""
    tags: dict[str, int]
    """The number by which routers know each port, this host's included, by interface id."""

    @property
    def peers(self) -> list[Peer]:
        numbers = numbered({peer: peer for peer in self.overlay.peers}, LARGEST_PEER_NUMBER)
        return [Peer(address, number) for address, number in numbers.items()]

    @property
    def hops(self) -> dict[str, str]:
        ends: dict[str, Port | RemoteNat] = {**self.ports, **self.nats}
        hops = {end.address: self.hosts[id] for id, end in ends.items()}
        return hops | {peer.hop: peer.address for peer in self.peers}


@dataclass(frozen=True)
class VpcPlan:
    cidrs: tuple[str, ...]
    dns_addresses: tuple[str, ...]
    """Empty when the VPC has no DNS support."""
    ports: dict[str, Port]
    """This host's, by interface id."""
    internet_gateway_id: str | None
    nats: dict[str, Nat]
    """This host's, by gateway id."""
    subnets: dict[str, SubnetPlan]
    """By id, for those that hold a port or a NAT gateway."""
    acls: dict[str, tuple[AclEntry, ...]]
    """By id, for those subnets."""
    rules: dict[str, list[SecurityGroupRule]]
    """By group id, for the groups of this host's ports."""
    names: dict[str, str]
    span: Span | None = None
    """None outside a rack."""

    @property
    def mtu(self) -> int:
        return self.span.overlay.mtu if self.span else ETHERNET_MTU

    @property
    def remote_ports(self) -> dict[str, Port]:
        return self.span.ports if self.span else {}

    @property
    def all_ports(self) -> dict[str, Port]:
        return self.ports | self.remote_ports

    @property
    def remote_senders(self) -> dict[int, Port]:
        """By tag, the ports whose packets may come from another host."""
        if (span := self.span) is None:
            return {}
        ports = self.all_ports.items()
        return {span.tags[id]: port for id, port in ports if port.moves or id in span.ports}

    @property
    def moving_tags(self) -> list[int]:
        """Those of the ports that are answered at whichever host they asked from."""
        return [tag for tag, port in self.remote_senders.items() if port.moves]

    def remote_tags(self, subnet_id: str) -> list[int]:
        return [tag for tag, port in self.remote_senders.items() if port.subnet_id == subnet_id]

    @property
    def public_addresses(self) -> list[str]:
        ports = (port.public_address for port in self.ports.values())
        return [*filter(None, ports), *(nat.public_address for nat in self.nats.values())]

    @property
    def holdings(self) -> set[tuple[str, str]]:
        """Each port's or gateway's id with each of its addresses, public ones included."""
        return {(id, nat.public_address) for id, nat in self.nats.items()} | {
            (id, cidr)
            for id, port in self.all_ports.items()
            for cidr in (*port.cidrs, port.public_address)
            if cidr
        }


def dns_address(vpc: Vpc) -> str:
    return str(IPv4Network(vpc.cidrs[0])[2])


def plan_vpc(tx: Transaction, vpc: Vpc, host_id: str = "") -> VpcPlan:
    """Outside a rack, or with no `host_id`, all of the VPC is on this host."""
    interfaces = [each for each in tx.all(NetworkInterface, vpc_id=vpc.id) if _has_link(each)]
    gateway = tx.find(InternetGateway, vpc_id=vpc.id)
    nats = tx.all(NatGateway, vpc_id=vpc.id, desired="available") if gateway else []
    subnet_ids = {each.subnet_id for each in interfaces} | {nat.subnet_id for nat in nats}
    subnets = [tx.require(Subnet, id) for id in sorted(subnet_ids)]
    acls = {subnet.id: acl_of(tx, subnet) for subnet in subnets}
    own_interfaces, own_nats, span = interfaces, nats, None
    if host_id and rack_of(tx):
        own_interfaces = [each for each in interfaces if host_of_interface(tx, each) == host_id]
        own_nats = [nat for nat in nats if host_of_gateway(tx, nat) == host_id]
        span = _span(tx, vpc, host_id, interfaces, nats)
    groups = {group for interface in own_interfaces for group in interface.group_ids}
    return VpcPlan(
        cidrs=vpc.cidrs,
        dns_addresses=(dns_address(vpc), LINK_LOCAL_DNS) if vpc.dns_support else (),
        ports={each.id: port_of(tx, each, host_id) for each in own_interfaces},
        internet_gateway_id=gateway.id if gateway else None,
        nats={nat.id: Nat(nat.subnet_id, nat.public_address) for nat in own_nats},
        subnets={s.id: SubnetPlan(s.cidr, _routes(tx, s), acls[s.id].id) for s in subnets},
        acls={acl.id: acl.entries for acl in acls.values()},
        rules={group: tx.all(SecurityGroupRule, group_id=group) for group in sorted(groups)},
        names=_names(tx, vpc, interfaces),
        span=span,
    )


def _span(
    tx: Transaction,
    vpc: Vpc,
    host_id: str,
    interfaces: list[NetworkInterface],
    nats: list[NatGateway],
) -> Span | None:
    overlay = overlay_of(tx, host_id, vpc.id)
    if overlay is None:
        return None
    peers = {id: address for id, address in host_addresses(tx).items() if id != host_id}
    host_ids = {each.id: host_of_interface(tx, each) for each in interfaces}
    host_ids |= {nat.id: host_of_gateway(tx, nat) for nat in nats}
    hosts = {id: peers[host] for id, host in host_ids.items() if host in peers}
    return Span(
        overlay=overlay,
        ports={each.id: port_of(tx, each, host_id) for each in interfaces if each.id in hosts},
        nats={nat.id: RemoteNat(nat.private_address) for nat in nats if nat.id in hosts},
        hosts=hosts,
        tags=numbered({each.id: each.address for each in interfaces}, LARGEST_TAG),
    )


def numbered(addresses: Mapping[str, str], largest: int) -> dict[str, int]:
    """From each address's low bits, so that numbers last. In a clash the earlier has its way."""
    taken: dict[int, str] = {}
    for key, address in addresses.items():
        number = int(IPv4Address(address)) & largest
        while number == 0 or number in taken:
            number = number % largest + 1
        taken[number] = key
    return {key: number for number, key in taken.items()}


def public_names(tx: Transaction) -> dict[str, str]:
    installation = installation_of(tx)
    own = (*installation.own_names, *registry_names(tx))
    clusters = {c.endpoint_name: c.public_address for c in tx.all(Cluster) if c.public_address}
    balancers = {b.dns_name: b.addresses[0] for b in tx.all(LoadBalancer, deleting=False)}
    return dict.fromkeys(own, installation.api_address) | clusters | balancers


def _has_link(interface: NetworkInterface) -> bool:
    """A NAT gateway's or a cluster's only holds addresses: the router or a member does its work."""
    holder, linkless = interface.attached_to, (NatGateway.key_of(""), Cluster.key_of(""))
    return holder is not None and not holder.startswith(linkless)


def balancer_name(balancer_id: str) -> str:
    """Of its sandbox and its namespace."""
    return f"elb-{balancer_id}"


def port_link(interface_id: str) -> str:
    return link_name("eni", interface_id)


def port_of(tx: Transaction, interface: NetworkInterface, host_id: str = "") -> Port:
    """As the router on that host sees it."""
    subnet = tx.require(Subnet, interface.subnet_id)
    balancer = tx.if_kind(LoadBalancer, interface.attached_to)
    carries_clients = balancer is not None and balancer.type == "network"
    holder_id = tx.field_of(interface.attached_to or "", "id") or ""
    return Port(
        link=port_link(interface.id),
        subnet_id=subnet.id,
        address=interface.address,
        mac=interface.mac,
        gateway=str(IPv4Network(subnet.cidr)[1]),
        delegated=(
            *interface.prefixes,
            *(f"{address}/32" for address in interface.secondary_addresses),
            *endpoint_cidrs(tx, interface, host_id),
        ),
        public_address=public_address_of(tx, interface.id),
        group_ids=interface.group_ids,
        checks_source=interface.source_dest_check and not carries_clients,
        carries_clients=carries_clients,
        moves=balancer is not None,
        namespace_id=balancer_name(holder_id) if balancer else holder_id,
    )


def _routes(tx: Transaction, subnet: Subnet) -> tuple[Route, ...]:
    routes = routes_of(tx, subnet)
    return tuple(sorted(routes, key=lambda route: -IPv4Network(route.destination).prefixlen))


def _names(tx: Transaction, vpc: Vpc, interfaces: list[NetworkInterface]) -> dict[str, str]:
    names = public_names(tx) | dict.fromkeys(registry_names(tx), AWS_ADDRESS)
    for interface in interfaces:
        if hostname := tx.field_of(interface.attached_to or "", "hostname"):
            names[hostname] = interface.address
    for cluster in tx.all(Cluster, vpc_id=vpc.id):
        if cluster.private_access and (own := tx.get(NetworkInterface, cluster.interface_id)):
            names[cluster.endpoint_name] = own.address
    return names
