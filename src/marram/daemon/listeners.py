"""Which handler answers at which address and path."""

import socket
from contextlib import ExitStack
from functools import partial

from marram.cloud.database import Database
from marram.cloud.ecr.names import registry_at
from marram.cloud.installation import AWS_DOMAINS, WEBHOOK_PORT, Installation, installation_of
from marram.controllers.kube_clients import KubeClients
from marram.guest.joining import JOIN_PATH
from marram.host.edge import API_PORT
from marram.host.site import Site
from marram.pki.certificates import Identity, Subject, issue, with_issuers
from marram.pki.tls import context_by_name
from marram.web.admin.actions import ADMIN_PATH, Admin, AdminContext
from marram.web.console.mount import Console
from marram.web.gateway import Gateway
from marram.web.http import Handler, Request, Response, listen
from marram.web.injection import Injection
from marram.web.issuer import Issuer
from marram.web.join import Join
from marram.web.metadata import Metadata
from marram.web.registry.server import REGISTRY_PATH
from marram.web.routing import by_prefix
from marram.web.webhooks import Webhooks

REVIEW_BYTES = 4 * 1024 * 1024
"""An admission review holds a pod, which the API server allows 3 MiB."""


async def listen_in_edge(
    site: Site, gateway: Gateway, context: AdminContext, clients: KubeClients
) -> ExitStack:
    database = context.database
    installation = installation_of(database.read())
    tls = context_by_name(
        partial(_registry_authority, installation),
        partial(_own_identity, installation),
        installation.certificate_lifetime,
    )
    api = by_prefix({ADMIN_PATH: Admin(context)}, gateway)
    others: dict[str, Handler] = {
        installation.issuer_name: Issuer(database),
        installation.console_name: Console(context, api),
    }

    async def by_host(request: Request) -> Response:
        return await others.get(request.headers.get("host", ""), api)(request)

    injection = Injection(database, clients)
    webhooks = by_prefix({"/inject/": injection}, Webhooks(database, context.blobs))
    listeners = ExitStack()
    bind = partial(site.edge.listen, installation.api_address)
    listeners.callback((await gateway.listen(bind(API_PORT), tls, by_host)).close)
    if address := installation.lan_api_address:
        on_lan = await gateway.listen(site.edge.listen(address, API_PORT), tls, by_host)
        listeners.callback(on_lan.close)
    reviews = await listen(bind(WEBHOOK_PORT), webhooks, tls=tls, max_body=lambda _: REVIEW_BYTES)
    listeners.callback(reviews.close)
    return listeners


async def listen_in_vpc(
    database: Database, gateway: Gateway, vpc_id: str, metadata: socket.socket, aws: socket.socket
) -> ExitStack:
    installation = installation_of(database.read())
    tls = context_by_name(
        partial(_authority_in_vpc, installation), lifetime=installation.certificate_lifetime
    )
    join, metadata_service = Join(database, vpc_id), Metadata(database, vpc_id)
    own = by_prefix({JOIN_PATH: join, REGISTRY_PATH: gateway.registry.mirror}, metadata_service)
    listeners = ExitStack()
    listeners.callback((await listen(metadata, own)).close)
    listeners.callback((await gateway.listen(aws, tls)).close)
    return listeners


def _registry_authority(installation: Installation, name: str) -> Identity | None:
    return installation.authority if registry_at(name, installation.domain) else None


def _authority_in_vpc(installation: Installation, name: str) -> Identity | None:
    if name.endswith(tuple(f".{domain}" for domain in AWS_DOMAINS)):
        return Identity(installation.aws_ca_certificate, installation.aws_ca_key)
    return _registry_authority(installation, name)


def _own_identity(installation: Installation) -> Identity:
    authority = installation.authority
    subject = Subject(installation.api_name, dns_names=installation.own_names)
    leaf = issue(authority, subject, installation.certificate_lifetime)
    # Terraform takes an issuer's thumbprint from the top of its chain, which must not change.
    return with_issuers(leaf, authority)
