"""TLS contexts from certificates that are held in memory."""

import os
import ssl
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from marram.pki.certificates import (
    CERTIFICATE_LIFETIME,
    Identity,
    Subject,
    issue,
    renewal_time,
    with_issuers,
)


def server_context(identity: Identity) -> ssl.SSLContext:
    return present(identity, ssl.create_default_context(ssl.Purpose.CLIENT_AUTH))


def mutual_server_context(authority_certificate: str, identity: Identity) -> ssl.SSLContext:
    """Takes only the clients that this authority has certified."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=authority_certificate)
    context.verify_mode = ssl.CERT_REQUIRED
    return present(identity, context)


class _Renewing:
    def __init__(self, new_identity: Callable[[], Identity]) -> None:
        self._new_identity = new_identity
        self._renew()

    def context(self) -> ssl.SSLContext:
        if datetime.now(UTC) >= self._due:
            self._renew()
        return self._context

    def _renew(self) -> None:
        identity = self._new_identity()
        self._context, self._due = server_context(identity), renewal_time(identity.certificate)


def context_by_name(
    authority_for: Callable[[str], Identity | None],
    otherwise: Identity | Callable[[], Identity] | None = None,
    lifetime: timedelta = CERTIFICATE_LIFETIME,
) -> ssl.SSLContext:
    """A server's, with a certificate for each name that a client asks for and has an authority.

    A handshake that finds its certificate due for renewal gets a new one. `otherwise` is for any
    other name, and is renewed only if it is a function.
    """
    default = _Renewing(otherwise) if callable(otherwise) else None

    @lru_cache(maxsize=256)
    def named(name: str, authority: Identity) -> _Renewing:
        subject = Subject("Marram", dns_names=(name,))
        return _Renewing(lambda: with_issuers(issue(authority, subject, lifetime), authority))

    def choose(connection: ssl.SSLObject, name: str | None, _: ssl.SSLContext) -> int | None:
        if name and (authority := authority_for(name)):
            connection.context = named(name, authority).context()
        elif default:
            connection.context = default.context()
        elif otherwise is None:
            return ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME
        return None

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.sni_callback = choose
    return present(otherwise, context) if isinstance(otherwise, Identity) else context


def client_context(authority_certificate: str, identity: Identity | None = None) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=authority_certificate)
    return present(identity, context) if identity else context


def present(identity: Identity, context: ssl.SSLContext) -> ssl.SSLContext:
    """Makes it the context's identity for new connections."""
    # OpenSSL loads keys only from files, and this one never reaches a disk.
    with os.fdopen(os.memfd_create("identity"), "w") as file:
        file.write(identity.certificate + identity.key)
        file.flush()
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context
