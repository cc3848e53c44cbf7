"""EC2's records. Addresses and CIDR blocks are stored in canonical form."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

import msgspec

from marram.cloud.record import Record, now

PREFIX_SIZE = 16


class Vpc(Record, frozen=True, kw_only=True):
    kind = "vpc"

    cidrs: tuple[str, ...]
    """The primary block comes first."""
    is_default: bool = False
    dns_support: bool = True
    dns_hostnames: bool = False
    address_usage_metrics: bool = False
    """Recorded only."""


class AclEntry(msgspec.Struct, frozen=True, kw_only=True):
    """Its protocol, ports and blocks are as in a security group's rule."""

    egress: bool
    number: int
    allow: bool
    protocol: str
    from_port: int = -1
    to_port: int = -1
    cidr: str | None = None
    ipv6_cidr: str | None = None


class NetworkAcl(Record, frozen=True, kw_only=True):
    """With no field changed it is a VPC's default one, which starts by allowing everything."""

    kind = "network-acl"

    vpc_id: str
    is_default: bool = True
    entries: tuple[AclEntry, ...] = tuple(
        AclEntry(egress=egress, number=100, allow=True, protocol="-1", cidr="0.0.0.0/0")
        for egress in (True, False)
    )
    """In each direction by rising number. The first match decides, and no match denies."""

    def uses(self) -> Iterable[str]:
        return [Vpc.key_of(self.vpc_id)]


class Subnet(Record, frozen=True, kw_only=True):
    kind = "subnet"

    vpc_id: str
    cidr: str
    zone: str
    map_public_ip: bool = False
    is_default: bool = False
    network_acl_id: str | None = None
    """None stands for its VPC's default one."""

    def uses(self) -> Iterable[str]:
        acl = [NetworkAcl.key_of(self.network_acl_id)] if self.network_acl_id else []
        return [Vpc.key_of(self.vpc_id), *acl]


class InternetGateway(Record, frozen=True, kw_only=True):
    kind = "internet-gateway"

    vpc_id: str | None = None

    def uses(self) -> Iterable[str]:
        return [Vpc.key_of(self.vpc_id)] if self.vpc_id else []


class Route(msgspec.Struct, frozen=True, kw_only=True):
    """A black hole while its gateway is detached or deleted. Local routes are implied."""

    destination: str
    gateway_id: str
    """An internet gateway's or a NAT gateway's."""


class RouteTable(Record, frozen=True, kw_only=True):
    kind = "route-table"

    vpc_id: str
    routes: tuple[Route, ...] = ()

    def uses(self) -> Iterable[str]:
        return [Vpc.key_of(self.vpc_id)]


class RouteTableAssociation(Record, frozen=True, kw_only=True):
    kind = "route-table-association"

    vpc_id: str
    route_table_id: str
    subnet_id: str | None
    """None for the VPC's main table, which serves every subnet that has no association."""

    def uses(self) -> Iterable[str]:
        return [RouteTable.key_of(self.route_table_id)]


class SecurityGroup(Record, frozen=True, kw_only=True):
    kind = "security-group"

    vpc_id: str
    name: str
    description: str

    @property
    def folded_name(self) -> str:
        return self.name.lower()

    def uses(self) -> Iterable[str]:
        return [Vpc.key_of(self.vpc_id)]


class SecurityGroupRule(Record, frozen=True, kw_only=True):
    """Owned by its group. It names one peer: a CIDR block or a group."""

    kind = "security-group-rule"

    group_id: str
    egress: bool
    protocol: str
    """`-1` for all, `tcp`, `udp`, `icmp`, `icmpv6`, or another protocol's number."""
    from_port: int = -1
    to_port: int = -1
    """For ICMP the two are the type and the code, and -1 is any."""
    cidr: str | None = None
    ipv6_cidr: str | None = None
    """Matches nothing, since no interface has an IPv6 address."""
    peer_group_id: str | None = None
    description: str | None = None

    def uses(self) -> Iterable[str]:
        return [SecurityGroup.key_of(self.peer_group_id)] if self.peer_group_id else []


class NetworkInterface(Record, frozen=True, kw_only=True):
    kind = "network-interface"

    vpc_id: str
    subnet_id: str
    address: str
    mac: str
    group_ids: tuple[str, ...]
    secondary_addresses: tuple[str, ...] = ()
    prefixes: tuple[str, ...] = ()
    description: str = ""
    source_dest_check: bool = True
    attached_to: str | None = None
    """The key of an instance, a cluster or its member, a NAT gateway or a load balancer."""

    @property
    def address_count(self) -> int:
        return 1 + len(self.secondary_addresses) + PREFIX_SIZE * len(self.prefixes)

    @property
    def pages(self) -> tuple[tuple[str, str], ...]:
        """The /24s in which it has addresses, each as its subnet and the first three octets."""
        held = (self.address, *self.secondary_addresses, *self.prefixes)
        return tuple({(self.subnet_id, each.rpartition(".")[0]) for each in held})

    @property
    def only_page(self) -> tuple[tuple[str, str], ...]:
        return pages if len(pages := self.pages) == 1 else ()

    def uses(self) -> Iterable[str]:
        return [Subnet.key_of(self.subnet_id), *map(SecurityGroup.key_of, self.group_ids)]


class PublicAddress(Record, frozen=True, kw_only=True):
    """The `id` is the address. An instance, a cluster, an Elastic IP or an interface owns it."""

    kind = "public-address"

    interface_id: str | None = None


class ElasticIp(Record, frozen=True, kw_only=True):
    """It owns the `PublicAddress` that reserves its address."""

    kind = "elastic-ip"

    address: str


class ElasticIpAssociation(Record, frozen=True, kw_only=True):
    """Owned by its interface, whose own public address it hides."""

    kind = "elastic-ip-association"

    allocation_id: str
    address: str
    interface_id: str

    def uses(self) -> Iterable[str]:
        return [ElasticIp.key_of(self.allocation_id)]


class NatGateway(Record, frozen=True, kw_only=True):
    """What was asked for. It owns an interface, with which its Elastic IP is associated."""

    kind = "natgateway"

    vpc_id: str
    subnet_id: str
    interface_id: str
    private_address: str
    allocation_id: str
    public_address: str
    host_id: str | None = None
    """Whose router translates for it. With None, the oldest host's."""
    desired: Literal["available", "deleted"] = "available"
    lacked_internet_gateway: bool = False
    """Whether it was given up on, rather than deleted by a call."""
    deleted: datetime | None = None
    """Set once it holds nothing. The record stays a while for DescribeNatGateways."""


class NatGatewayStatus(Record, frozen=True, kw_only=True):
    """Exists, under the gateway's id, while the router on the gateway's host has the gateway."""

    kind = "natgateway-status"

    vpc_id: str


class MetadataOptions(msgspec.Struct, frozen=True, kw_only=True):
    enabled: bool = True
    tokens_required: bool = True
    hop_limit: int = 2
    tags: bool = False


class RootVolume(msgspec.Struct, frozen=True, kw_only=True):
    """Its size bounds the machine's disk. The rest is only recorded."""

    size_gib: int = 20
    type: str = "gp3"
    iops: int | None = None
    throughput: int | None = None
    encrypted: bool = False
    kms_key_id: str | None = None
    tags: dict[str, str] = {}


DriverName = Literal["container", "vm"]


class Instance(Record, frozen=True, kw_only=True):
    """What was asked for. `Machine` is what its host sees."""

    kind = "instance"

    host_id: str
    image_id: str
    layers: tuple[str, ...] = ()
    """Its image's."""
    kubernetes: str
    """The minor version in its image."""
    instance_type: str
    cpus: int
    memory_mib: int
    gpu_addresses: tuple[str, ...] = ()
    """The GPUs of its last start, which are free while it is stopped."""
    zone: str
    interface_id: str
    hostname: str
    """Its private DNS name."""
    driver: DriverName = "container"
    user_data: bytes = b""
    instance_profile_id: str | None = None
    metadata: MetadataOptions = MetadataOptions()
    root_volume: RootVolume = RootVolume()
    key_name: str | None = None
    authorized_key: str | None = None
    """The public key, as it was at the launch."""
    monitoring: bool = False
    ebs_optimized: bool = False
    desired: Literal["running", "stopped", "terminated"] = "running"
    starts: int = 1
    reboots: int = 0
    started: datetime = msgspec.field(default_factory=now)
    """When it was last asked to start."""
    public_ip: bool = False
    """Whether it gets a public address at each start."""
    reservation_id: str = ""
    launch_index: int = 0
    group_key: str | None = None
    """The key of its Auto Scaling group."""
    terminated: datetime | None = None
    """Set once its machine is gone. The record stays a while for DescribeInstances."""

    @property
    def generation(self) -> str:
        """A machine that booted as another must boot again."""
        return f"{self.starts}.{self.reboots}"

    @property
    def ledger_entries(self) -> tuple[tuple[str, DriverName], ...]:
        """Where its memory counts."""
        return ((self.host_id, self.driver),) if self.desired == "running" else ()

    def uses(self) -> Iterable[str]:
        if self.terminated:
            return []
        return filter(None, [NetworkInterface.key_of(self.interface_id), self.group_key])


class Machine(Record, frozen=True, kw_only=True):
    """An instance as its host last saw it, under the same id. Only the host writes it.

    The host writes it before it makes anything, and deletes it when nothing is left. The leader
    deletes it for a host that is lost.
    """

    kind = "machine"

    state: Literal["starting", "running", "stopped"]
    starts: int
    """The instance's `starts` that this state answers."""
    problem: str | None = None
    """Why the last start failed. The host keeps trying."""
    dead: bool = False
    """Whether this very service saw it die, and leaves it so for its group to replace."""

    def uses(self) -> Iterable[str]:
        return [Instance.key_of(self.id)]


def console_blob(instance_id: str) -> str:
    return f"console/{instance_id}"
