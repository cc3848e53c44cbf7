"""Reads certificates from a file, in the forms that browsers, Windows and OpenSSL save."""

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import pkcs7

from marram.pki.certificates import pem_of
from marram.pki.pem import blocks_in

_DER_SEQUENCE = b"\x30\x82"


def certificates_in(content: bytes) -> list[str]:
    """Each as plain PEM. Text and keys around them are left out. Raises ValueError."""
    try:
        found = [each for der in _documents(content) for each in _from_der(der)]
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion) as error:
        raise ValueError("it is cut short or damaged, or is not a certificate") from error
    if not found:
        raise ValueError("it holds no certificate in PEM, DER or PKCS #7 form")
    return list(map(pem_of, found))


def _documents(content: bytes) -> list[bytes]:
    if content.startswith(_DER_SEQUENCE):
        return [content]
    return [each.der() for each in blocks_in(content) if each.label in ("CERTIFICATE", "PKCS7")]


def _from_der(der: bytes) -> list[x509.Certificate]:
    # Neither a file's name nor its PEM label tells the two apart: Windows calls both CERTIFICATE.
    try:
        return [x509.load_der_x509_certificate(der)]
    except ValueError:
        return pkcs7.load_der_pkcs7_certificates(der)
