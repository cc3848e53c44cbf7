"""Reads certificates from a file, in the forms that browsers, Windows and OpenSSL save."""

import codecs
import re
from base64 import b64decode

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding, pkcs7

_BLOCK = re.compile(r"-----BEGIN (?:CERTIFICATE|PKCS7)-----([^-]*)(-----END )?")
_DER_SEQUENCE = b"\x30\x82"


def certificates_in(content: bytes) -> list[str]:
    """Each as plain PEM. Text and keys around them are left out. Raises ValueError."""
    try:
        found = [each for der in _documents(content) for each in _from_der(der)]
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion) as error:
        raise ValueError("it is cut short or damaged, or is not a certificate") from error
    if not found:
        raise ValueError("it holds no certificate in PEM, DER or PKCS #7 form")
    return [certificate.public_bytes(Encoding.PEM).decode() for certificate in found]


def _documents(content: bytes) -> list[bytes]:
    if content.startswith(_DER_SEQUENCE):
        return [content]
    # PowerShell's `>` writes UTF-16.
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    blocks = _BLOCK.findall(content.decode("utf-16" if is_wide else "ascii", "ignore"))
    if not all(ending for _, ending in blocks):
        raise ValueError("a block has no end")
    return [b64decode("".join(body.split()), validate=True) for body, _ in blocks]


def _from_der(der: bytes) -> list[x509.Certificate]:
    # Neither a file's name nor its PEM label tells the two apart: Windows calls both CERTIFICATE.
    try:
        return [x509.load_der_x509_certificate(der)]
    except ValueError:
        return pkcs7.load_der_pkcs7_certificates(der)
