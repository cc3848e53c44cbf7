"""The installation: its names, its addresses and its hosts."""

from datetime import timedelta
from ipaddress import IPv4Network
from typing import Literal

import msgspec

from marram.cloud.record import Record
from marram.cloud.transaction import Transaction
from marram.pki.certificates import Identity

RESERVED_ADDRESSES = 16
RESERVED_LAN_ADDRESSES = 2
AWS_DOMAINS = ("amazonaws.com", "api.aws")
WEBHOOK_PORT = 8443

Accel = Literal["kvm", "tcg"]


class Installation(Record, frozen=True, kw_only=True):
    """The only one of its kind. `account` is the operator's, and `region` the clients' default."""

    kind = "installation"
    secret = True

    domain: str
    cidr: str
    """The lower half holds public addresses, and the upper half Marram's own, which no VPC sees."""
    lan_cidr: str | None = None
    """A block of the site's LAN, which then holds the public addresses instead."""
    lan_network: str | None = None
    """The whole of that LAN."""
    ca_certificate: str
    """A site's own is followed by its issuers, up to the root."""
    ca_key: str
    aws_ca_certificate: str
    aws_ca_key: str
    """A second authority, for AWS's own host names. Only VPCs are told to trust it."""
    let_through: tuple[str, ...] = ()
    """Services whose AWS host names lead to AWS, even inside a VPC."""
    emulators: dict[str, str] = {}
    """Where calls to services that Marram lacks are forwarded, by their signing name."""
    proxy: str | None = None
    no_proxy: tuple[str, ...] = ()
    extra_cas: str = ""
    """Authorities that machines trust, in PEM."""
    registry_mirrors: dict[str, tuple[str, ...]] = {}
    driver: Literal["container", "vm"] = "container"
    """For the operator's instances that name none."""
    snapshot_hours: float = 6.0
    snapshots_kept: int = 8
    certificate_minutes: int = 525_600
    session_key: bytes
    """Seals temporary credentials and metadata tokens."""

    @property
    def authority(self) -> Identity:
        return Identity(self.ca_certificate, self.ca_key)

    @property
    def certificate_lifetime(self) -> timedelta:
        return timedelta(minutes=self.certificate_minutes)

    @property
    def api_name(self) -> str:
        return f"api.{self.domain}"

    @property
    def issuer_name(self) -> str:
        return f"oidc.{self.domain}"

    @property
    def console_name(self) -> str:
        """Not the API's, which serves what users have uploaded."""
        return f"console.{self.domain}"

    @property
    def own_names(self) -> tuple[str, ...]:
        return self.api_name, self.issuer_name, self.console_name

    @property
    def host_address(self) -> str:
        return str(IPv4Network(self.cidr)[1])

    @property
    def api_address(self) -> str:
        return str(IPv4Network(self.cidr)[2])

    @property
    def lan_api_address(self) -> str | None:
        """Where other machines find the API and DNS. Every edge has it, and one host answers."""
        return str(IPv4Network(self.lan_cidr)[1]) if self.lan_cidr else None

    @property
    def blocks(self) -> tuple[str, ...]:
        """All that a host routes to its edge."""
        return (self.cidr, self.lan_cidr) if self.lan_cidr else (self.cidr,)

    @property
    def reserved_public_addresses(self) -> int:
        return RESERVED_LAN_ADDRESSES if self.lan_cidr else RESERVED_ADDRESSES

    @property
    def public_range(self) -> IPv4Network:
        if self.lan_cidr:
            return IPv4Network(self.lan_cidr)
        return next(iter(IPv4Network(self.cidr).subnets()))

    @property
    def service_range(self) -> IPv4Network:
        return list(IPv4Network(self.cidr).subnets())[1]


class Gpu(msgspec.Struct, frozen=True, kw_only=True):
    address: str
    """On its host's PCI bus."""
    vendor: str
    model: str
    memory_mib: int | None = None
    container_problem: str | None = None
    """Why a container machine cannot have it."""
    vm_problem: str | None = None


class Host(Record, frozen=True, kw_only=True):
    kind = "host"

    memory_mib: int
    """What workloads may reserve in all."""
    reserved_fraction: float
    """The part of its type's memory that a container machine reserves."""
    name: str = ""
    address: str | None = None
    """Where the other hosts reach it. Every host of a rack has one."""
    zone: str = "a"
    """A zone's letter, which holds in every region."""
    draining: bool = False
    gpus: tuple[Gpu, ...] = ()
    accel: Accel | None = None
    """How it runs virtual machines, if it can."""
    has_qemu: bool = False
    container_machines: bool = True


class ServiceAddress(Record, frozen=True, kw_only=True):
    """An address, the `id`, by which Marram reaches its owner: a router or a control plane."""

    kind = "service-address"


class AddressesExhausted(Exception):
    pass


def installation_of(tx: Transaction) -> Installation:
    (installation,) = tx.all(Installation)
    return installation


def free_address(
    tx: Transaction, kind: type[Record], pool: IPv4Network, reserved: int = RESERVED_ADDRESSES
) -> str:
    """An address of `pool` that is not the id of a record of `kind`."""
    taken = {record.id for record in tx.all(kind)}
    for offset in range(reserved, pool.num_addresses - 1):
        if str(pool[offset]) not in taken:
            return str(pool[offset])
    raise AddressesExhausted(f"Every address of {pool} is in use.")


def claim_service_address(tx: Transaction, owner: Record) -> str:
    """The address that `owner` has, or a new one."""
    if claim := tx.find(ServiceAddress, owner=owner.key):
        return claim.id
    address = free_address(tx, ServiceAddress, installation_of(tx).service_range)
    return tx.put(ServiceAddress(id=address, owner=owner.key)).id
