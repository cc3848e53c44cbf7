"""Makes a new installation's first records, and brings an old one's up to date with this host."""

import os
import secrets
import socket
from ipaddress import IPv4Network

from marram.cloud.ec2.default_vpc import create_default_vpc
from marram.cloud.ec2.images import record_built_images
from marram.cloud.iam.access_keys import new_access_key
from marram.cloud.iam.accounts import new_account_id
from marram.cloud.iam.operator import OPERATOR_NAME, create_operator
from marram.cloud.iam.records import AccessKey, User
from marram.cloud.installation import AWS_DOMAINS, Host, Installation
from marram.cloud.record import new_id
from marram.cloud.transaction import Transaction
from marram.daemon import node_settings
from marram.daemon.errors import UserError
from marram.daemon.home import Home
from marram.daemon.object_storage import location_of
from marram.daemon.settings import Settings
from marram.daemon.site_identity import (
    follow_settings,
    refuse_changes,
    site_authority,
    site_domain,
    site_lan,
)
from marram.host.gpus import describe_gpus
from marram.host.virtual_support import available_accel
from marram.images.cache import Cache, built_layers
from marram.images.releases import RELEASES
from marram.images.virtual import has_virtual_layers
from marram.linux.routes import Route, routes
from marram.pki.certificates import new_authority
from marram.wire.sigv4 import Credentials

# Reserved for benchmarking, so it is neither on the internet nor in a VPC or a LAN.
DEFAULT_RANGE = IPv4Network("198.18.0.0/15")
SLICE_PREFIX = 20


def found(tx: Transaction, settings: Settings, link: str) -> Credentials:
    """Returns the operator's key. `link` is the installation's own, if it is already there."""
    installation = tx.find(Installation) or _install(tx, settings, _taken(link))
    _refuse_other_cidr(installation, settings)
    require_unrouted(IPv4Network(installation.cidr), link)
    installation = follow_settings(tx, installation, settings)
    host = _describe_host(tx, settings)
    if host == tx.find(Host):
        _configure(tx, installation, settings)
    return _operator_key(tx, installation.account)


def refuse_settings(tx: Transaction, settings: Settings) -> None:
    """As a start would, but with no change, so a service may be running."""
    if (installation := tx.find(Installation)) is None:
        return
    _refuse_other_cidr(installation, settings)
    refuse_changes(installation, settings)
    if host := own_host(tx, settings.home):
        _refuse_other_address(host, settings)
    if host == tx.find(Host):
        node_settings.checked(settings)
        if settings.object_storage:
            with settings.about("object_storage"):
                location_of(settings.object_storage)


def require_unrouted(cidr: IPv4Network, link: str = "") -> None:
    if clash := _clash(cidr, _taken(link)):
        raise UserError(
            f"This installation's addresses, {cidr}, overlap the host's route to "
            f"{clash.destination} on {clash.link}. Remove that route, and try again."
        )


def require_on_lan(block: IPv4Network) -> None:
    """A host that joins must meet what the first one did."""
    try:
        site_lan(block, _taken(""))
    except UserError as error:
        raise UserError(f"This host does not fit the installation's LAN: {error}") from None


def own_host(tx: Transaction, home: Home) -> Host | None:
    """None before the first start."""
    if not home.host_id_file.exists():
        return tx.find(Host)
    if host := tx.get(Host, home.host_id_file.read_text()):
        return host
    raise UserError(
        "This host was removed from its installation. Run `sudo marram down --destroy`, and then "
        "join again."
    )


def _refuse_other_cidr(installation: Installation, settings: Settings) -> None:
    if settings.public_cidr not in (None, cidr := IPv4Network(installation.cidr)):
        raise settings.mistake(
            "public_cidr", f"This installation has {cidr}, and public_cidr cannot be changed."
        )


def _refuse_other_address(host: Host, settings: Settings) -> None:
    if host.address and settings.address and host.address != str(settings.address):
        raise settings.mistake(
            "address",
            f"The other hosts know this one at {host.address}, not at {settings.address}. To "
            "change its address, remove it and join again.",
        )


def _describe_host(tx: Transaction, settings: Settings) -> Host:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20
    host = own_host(tx, settings.home) or Host(id=new_id("host"), memory_mib=0, reserved_fraction=1)
    _refuse_other_address(host, settings)
    return tx.update(
        host,
        name=host.name if host.address else socket.gethostname(),
        memory_mib=settings.memory_mib or memory,
        reserved_fraction=settings.reserved_fraction,
        gpus=describe_gpus(settings.devices),
        accel=available_accel(settings.accel),
        has_qemu=has_virtual_layers(Cache(settings.cache)),
        container_machines=settings.container_machines,
    )


def _configure(tx: Transaction, installation: Installation, settings: Settings) -> None:
    """The settings that hold for all hosts are those of the oldest."""
    tx.update(
        installation,
        certificate_minutes=settings.certificate_minutes,
        driver=settings.driver,
        let_through=settings.let_through,
        emulators=settings.emulators,
        snapshot_hours=settings.snapshot_hours,
        snapshots_kept=settings.snapshots_kept,
        **node_settings.checked(settings),
    )
    record_built_images(tx, {minor: built_layers(minor) for minor in RELEASES})


def _install(tx: Transaction, settings: Settings, taken: list[Route]) -> Installation:
    id = secrets.token_hex(3)
    domain = site_domain(settings) or f"{id}.marram.internal"
    authority = site_authority(settings, site_domain(settings))
    authority = authority or new_authority(f"Marram {id}", only_domains=[domain])
    block = settings.lan_cidr
    with settings.about("lan_cidr"):
        lan = str(site_lan(block, taken)) if block else None
    aws_authority = new_authority(f"Marram {id}, for AWS names", only_domains=AWS_DOMAINS)
    installation = tx.put(
        Installation(
            id=id,
            account=new_account_id(),
            region=settings.region,
            domain=domain,
            cidr=str(settings.public_cidr or _free_slice(taken)),
            lan_cidr=str(block) if block else None,
            lan_network=lan,
            ca_certificate=authority.certificate,
            ca_key=authority.key,
            aws_ca_certificate=aws_authority.certificate,
            aws_ca_key=aws_authority.key,
            session_key=secrets.token_bytes(32),
        )
    )
    create_default_vpc(tx, installation.account, settings.region)
    return installation


def _free_slice(taken: list[Route]) -> IPv4Network:
    free = [s for s in DEFAULT_RANGE.subnets(new_prefix=SLICE_PREFIX) if not _clash(s, taken)]
    if not free:
        raise UserError(
            f"The host has routes to all of {DEFAULT_RANGE}. Set public_cidr in marram.toml to an "
            "unused block, such as 100.100.0.0/20."
        )
    # At random, since an installation that is down has no route to show which slice is its own.
    return secrets.choice(free)


def _taken(link: str) -> list[Route]:
    # Routes as wide as a /1 are how VPNs replace the default one.
    return [r for r in routes() if r.link != link and r.destination.prefixlen >= 8]


def _clash(cidr: IPv4Network, taken: list[Route]) -> Route | None:
    return next((route for route in taken if route.destination.overlaps(cidr)), None)


def _operator_key(tx: Transaction, account: str) -> Credentials:
    """An operator who has deleted their own user or keys gets back in by restarting."""
    user = tx.find(User, account=account, name=OPERATOR_NAME)
    if user is None:
        return create_operator(tx, account)
    key = tx.find(AccessKey, user_id=user.id, active=True)
    if key is None:
        for inactive in tx.all(AccessKey, user_id=user.id):
            tx.delete(inactive)
        key = new_access_key(tx, user)
    return Credentials(key.id, key.secret_access_key)
