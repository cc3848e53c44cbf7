"""Certificates as a user would bring them, and a TLS handshake with no network."""

import contextlib
import ssl
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import NameOID


@dataclass
class Made:
    certificate: x509.Certificate
    key: object

    @property
    def pem(self):
        return self.certificate.public_bytes(forms.Encoding.PEM)

    def key_pem(self, form=forms.PrivateFormat.PKCS8, password=None):
        lock = forms.BestAvailableEncryption(password) if password else forms.NoEncryption()
        return self.key.private_bytes(forms.Encoding.PEM, form, lock)

    @property
    def request(self):
        """For ImportCertificate."""
        return {"Certificate": self.pem, "PrivateKey": self.key_pem()}


@cache
def rsa_key(bits=2048):
    return rsa.generate_private_key(65537, bits)


def made(name, *names, by=None, key=None, days=(-1, 30), authority=False):
    """It signs itself, unless it is made `by` another."""
    key = key or ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    issuer, signer = (by.certificate.subject, by.key) if by else (subject, key)
    start, end = (datetime.now(UTC) + timedelta(days=each) for each in days)
    serial = x509.random_serial_number()
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), serial, start, end)
    builder = builder.add_extension(x509.BasicConstraints(authority, None), True)
    if names:
        builder = builder.add_extension(
            x509.SubjectAlternativeName(map(x509.DNSName, names)), False
        )
    return Made(builder.sign(signer, hashes.SHA256()), key)


def shake_hands(folder, served, trusted, name):
    """Raises unless a client that trusts only `trusted` takes the PEM `served` for `name`."""
    (folder / "served.pem").write_text(served)
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(folder / "served.pem")
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = ssl.create_default_context(cadata=trusted).wrap_bio(down, up, server_hostname=name)
    for end in (client, server.wrap_bio(up, down, server_side=True)):
        with contextlib.suppress(ssl.SSLWantReadError):
            end.do_handshake()
    client.do_handshake()
