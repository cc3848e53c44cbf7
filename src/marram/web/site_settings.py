"""Tells a machine the site's authorities, proxy and mirrors."""

import re
import socket

from marram.cloud.ec2.records import Vpc
from marram.cloud.ec2.zones import aws_regions
from marram.cloud.eks.records import Cluster
from marram.cloud.installation import AWS_DOMAINS, Installation, installation_of
from marram.cloud.transaction import Transaction
from marram.guest.metadata import ADDRESS
from marram.guest.site_settings import SiteSettings
from marram.pki.certificates import root_of
from marram.web.http import Request, Response
from marram.web.json_bodies import json_response

# Not every program reads a range, so the addresses that scripts use are spelled out too.
LOCAL = ("localhost", "127.0.0.1", ADDRESS, "127.0.0.0/8", "169.254.0.0/16")
VPC_DOMAINS = (".ec2.internal", ".compute.internal")


def answer_with_settings(tx: Transaction, vpc_id: str, request: Request) -> Response:
    """A proxy's URL may hold a password, so this is guarded as a metadata token is."""
    if request.method != "POST":
        return Response(405, headers={"allow": "POST"})
    request.socket.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 1)
    settings = site_settings(tx, tx.require(Vpc, vpc_id))
    return json_response(settings, headers={"connection": "close"})


def site_settings(tx: Transaction, vpc: Vpc) -> SiteSettings:
    installation = installation_of(tx)
    own_ecr = "ecr" not in installation.let_through
    ecr_domains = [installation.domain, *(["amazonaws.com"] if own_ecr else [])]
    for_scripts, for_containerd = {}, {}
    if proxy := installation.proxy:
        if vpc.account != installation.account:
            proxy = re.sub("//.*@", "//", proxy)  # The login is the operator's.
        direct = _reached_directly(tx, installation, vpc)
        for_scripts = _variables(proxy, [*direct, *(f".{d}" for d in AWS_DOMAINS)])
        # Only ECR's names, since other registries keep their layers under amazonaws.com.
        regions = sorted({vpc.region, installation.region, *aws_regions()}) if own_ecr else []
        ecr = (f".dkr.ecr.{region}.amazonaws.com" for region in regions)
        for_containerd = _variables(proxy, [*direct, *ecr])
    return SiteSettings(
        authorities=root_of(installation.ca_certificate) + installation.extra_cas,
        script_environment=for_scripts,
        containerd_environment=for_containerd,
        mirrors={name: list(urls) for name, urls in installation.registry_mirrors.items()},
        ecr_registries=[f"*.dkr.ecr.*.{domain}" for domain in ecr_domains],
    )


def _reached_directly(tx: Transaction, installation: Installation, vpc: Vpc) -> list[str]:
    services = sorted({cluster.service_cidr for cluster in tx.all(Cluster, vpc_id=vpc.id)})
    own = (f".{installation.domain}", *installation.blocks)
    return [*LOCAL, *VPC_DOMAINS, *vpc.cidrs, *services, *own, *installation.no_proxy]


def _variables(proxy: str, direct: list[str]) -> dict[str, str]:
    """In both cases, since programs differ on which they read."""
    lower = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": ",".join(direct)}
    return lower | {name.upper(): value for name, value in lower.items()}
