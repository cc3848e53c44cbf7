"""TLS contexts from certificates that are held in memory."""

import os
import ssl

from marram.pki.certificates import Identity


def server_context(identity: Identity) -> ssl.SSLContext:
    return _presenting(identity, ssl.create_default_context(ssl.Purpose.CLIENT_AUTH))


def client_context(authority_certificate: str, identity: Identity) -> ssl.SSLContext:
    return _presenting(identity, ssl.create_default_context(cadata=authority_certificate))


def _presenting(identity: Identity, context: ssl.SSLContext) -> ssl.SSLContext:
    # OpenSSL loads keys only from files, and this one never reaches a disk.
    with os.fdopen(os.memfd_create("identity"), "w") as file:
        file.write(identity.certificate + identity.key)
        file.flush()
        context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
    return context
