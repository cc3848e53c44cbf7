"""TLS contexts from certificates that are held in memory."""

import os
import ssl
from collections.abc import Sequence
from functools import lru_cache

from marram.pki.certificates import Identity, Subject, issue


def server_context(identity: Identity) -> ssl.SSLContext:
    return _presenting(identity, ssl.create_default_context(ssl.Purpose.CLIENT_AUTH))


def context_for_any_name(authority: Identity, domains: Sequence[str]) -> ssl.SSLContext:
    """A server's, with a certificate for whichever name under `domains` a client asks for."""

    @lru_cache(maxsize=256)
    def context_for(name: str) -> ssl.SSLContext:
        return server_context(issue(authority, Subject("Marram", dns_names=(name,))))

    def choose(connection: ssl.SSLObject, name: str | None, _: ssl.SSLContext) -> int | None:
        if name is None or not name.endswith(tuple(f".{domain}" for domain in domains)):
            return ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME
        connection.context = context_for(name)
        return None

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.sni_callback = choose
    return context


def client_context(authority_certificate: str, identity: Identity) -> ssl.SSLContext:
    return _presenting(identity, ssl.create_default_context(cadata=authority_certificate))


def _presenting(identity: Identity, context: ssl.SSLContext) -> ssl.SSLContext:
    # OpenSSL loads keys only from files, and this one never reaches a disk.
    with os.fdopen(os.memfd_create("identity"), "w") as file:
        file.write(identity.certificate + identity.key)
        file.flush()
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context
