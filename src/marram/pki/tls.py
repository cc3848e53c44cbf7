"""TLS contexts from certificates that are held in memory."""

import os
import ssl
from collections.abc import Callable
from functools import lru_cache

from marram.pki.certificates import Identity, Subject, issue


def server_context(identity: Identity) -> ssl.SSLContext:
    return _presenting(identity, ssl.create_default_context(ssl.Purpose.CLIENT_AUTH))


def context_by_name(
    authority_for: Callable[[str], Identity | None], otherwise: Identity | None = None
) -> ssl.SSLContext:
    """A server's, with a certificate for each name that a client asks for and has an authority."""

    @lru_cache(maxsize=256)
    def context_for(name: str, authority: Identity) -> ssl.SSLContext:
        return server_context(issue(authority, Subject("Marram", dns_names=(name,))))

    def choose(connection: ssl.SSLObject, name: str | None, _: ssl.SSLContext) -> int | None:
        if name and (authority := authority_for(name)):
            connection.context = context_for(name, authority)
        elif otherwise is None:
            return ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME
        return None

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.sni_callback = choose
    return _presenting(otherwise, context) if otherwise else context


def client_context(authority_certificate: str, identity: Identity) -> ssl.SSLContext:
    return _presenting(identity, ssl.create_default_context(cadata=authority_certificate))


def _presenting(identity: Identity, context: ssl.SSLContext) -> ssl.SSLContext:
    # OpenSSL loads keys only from files, and this one never reaches a disk.
    with os.fdopen(os.memfd_create("identity"), "w") as file:
        file.write(identity.certificate + identity.key)
        file.flush()
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context
