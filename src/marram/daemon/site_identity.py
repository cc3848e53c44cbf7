"""Checks the settings by which a site makes an installation its own: LAN, domain and CA."""

import re
from ipaddress import IPv4Address, IPv4Network

from marram.cloud.acm.issuing import MAX_MAIN_NAME_LENGTH, within
from marram.cloud.ec2 import default_vpc
from marram.cloud.installation import AWS_DOMAINS, Installation
from marram.cloud.transaction import Transaction
from marram.daemon.errors import UserError
from marram.daemon.node_settings import MAX_CA_BYTES, read_authorities
from marram.daemon.settings import Settings
from marram.linux.lan import lan_around
from marram.linux.network import ip_query, own_addresses
from marram.linux.routes import Route
from marram.pki.certificates import Identity
from marram.pki.importing import Unusable
from marram.pki.site_authority import is_renewal, is_superseded, read_authority

LAN_NETMASKS = range(20, 30)
MAX_DOMAIN_LENGTH = MAX_MAIN_NAME_LENGTH - len("api.")
TAKEN_DOMAINS = (*AWS_DOMAINS, "ec2.internal", "compute.internal", "cluster.local", "localhost")

_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_DOMAIN = re.compile(rf"({_LABEL}\.)+(?![0-9]+$){_LABEL}")


def site_domain(settings: Settings) -> str | None:
    if settings.domain is None:
        return None
    domain = settings.domain.strip().lower().removesuffix(".")
    if not _DOMAIN.fullmatch(domain) or len(domain) > MAX_DOMAIN_LENGTH:
        raise settings.mistake(
            "domain",
            f"domain = {settings.domain!r} is not a name like cloud.example.com, in ASCII and of "
            f"at most {MAX_DOMAIN_LENGTH} characters.",
        )
    if domain == "marram.internal" or any(within(domain, each) for each in TAKEN_DOMAINS):
        raise settings.mistake(
            "domain", f"domain = {domain!r} has a meaning of its own in VPCs. Choose another."
        )
    return domain


def site_authority(settings: Settings, domain: str | None) -> Identity | None:
    if not (settings.ca_certificates or settings.ca_key):
        return None
    if not (settings.ca_certificates and settings.ca_key and domain):
        raise settings.mistake(
            "ca_key" if settings.ca_key else "ca_certificates",
            "A site's CA takes three settings: ca_certificates, ca_key and domain.",
        )
    with settings.about("ca_certificates"):
        certificates = read_authorities(settings.ca_certificates, "ca_certificates")
    try:
        with settings.ca_key.open("rb") as file:
            return read_authority(certificates, file.read(MAX_CA_BYTES), domain)
    except OSError as error:
        raise settings.mistake(
            "ca_key", f"ca_key: {settings.ca_key} cannot be used: {error.strerror}."
        ) from None
    except Unusable as error:
        raise settings.mistake(
            "ca_certificates", f"ca_certificates and ca_key cannot be used. {error}"
        ) from None


def site_lan(block: IPv4Network, taken: list[Route]) -> IPv4Network:
    """The whole LAN that the block is part of. `taken` are the host's other routes."""
    if block.prefixlen not in LAN_NETMASKS:
        raise UserError(f"lan_cidr must be from /20 to /29, unlike {block}.")
    if (lan := lan_around(block)) is None:
        raise UserError(
            f"lan_cidr, {block}, must be a part of a network that this host has an address in."
        )
    gateways = (IPv4Address(r["gateway"]) for r in ip_query("route", "show") if "gateway" in r)
    own = (address.ip for address in own_addresses())
    for holder, addresses in (("this host", own), ("a gateway", gateways)):
        if used := next((address for address in addresses if address in block), None):
            raise UserError(f"lan_cidr, {block}, must be unused, but {holder} has {used}.")
    netmask = lan.network.prefixlen
    for route in taken:
        if route.destination.overlaps(block) and route.destination.prefixlen > netmask:
            raise UserError(
                f"lan_cidr, {block}, overlaps the host's route to {route.destination} on "
                f"{route.link}."
            )
    if lan.network.overlaps(IPv4Network(default_vpc.CIDR)):
        raise UserError(f"lan_cidr cannot be in {lan.network}, which overlaps the default VPC.")
    return lan.network


def refuse_changes(installation: Installation, settings: Settings) -> Identity | None:
    """Returns the CA of the settings, if it is the installation's or a renewal of it."""
    if settings.lan_cidr and str(settings.lan_cidr) != installation.lan_cidr:
        had = installation.lan_cidr or "no block of the LAN"
        raise settings.mistake(
            "lan_cidr", f"This installation has {had}, and lan_cidr cannot be changed."
        )
    if site_domain(settings) not in (None, installation.domain):
        raise settings.mistake(
            "domain", f"This installation has {installation.domain}, and domain cannot be changed."
        )
    authority = site_authority(settings, installation.domain)
    if authority and not is_renewal(installation.ca_certificate, authority.certificate):
        raise settings.mistake(
            "ca_certificates",
            "This installation has another CA, and ca_certificates and ca_key cannot be changed. A "
            "renewed certificate must have the same subject, key and root.",
        )
    if authority and is_superseded(authority.certificate, installation.ca_certificate):
        return None  # It was renewed from another host's settings.
    return authority


def follow_settings(
    tx: Transaction, installation: Installation, settings: Settings
) -> Installation:
    """Takes up a renewed certificate, and refuses any other change."""
    if authority := refuse_changes(installation, settings):
        return tx.update(installation, ca_certificate=authority.certificate)
    return installation
