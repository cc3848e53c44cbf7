"""Reads a certificate, its key and its chain as users save them, or says why they are no use.

Text round the PEM blocks, indentation and either kind of line end are ignored, one file may hold
all three, and the chain may be in any order.
"""

import ssl
from dataclasses import dataclass
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from marram.pki.certificates import CLOCK_SKEW, Identity, key_pem
from marram.pki.certificates import pem_of as pem_of
from marram.pki.pem import Block, blocks_in
from marram.pki.tls import server_context

MAX_CERTIFICATES = 16
MIN_RSA_BITS = 2048
RSA_BITS = (2048, 3072, 4096)
CURVES = {"secp256r1": "EC_prime256v1", "secp384r1": "EC_secp384r1", "secp521r1": "EC_secp521r1"}

_MALFORMED = (
    ValueError,
    TypeError,
    LookupError,
    UnsupportedAlgorithm,
    x509.DuplicateExtension,
    x509.InvalidVersion,
    x509.UnsupportedGeneralNameType,
)


class Unusable(Exception):
    """Says what is wrong, and never quotes a key."""


@dataclass(frozen=True)
class Bundle:
    certificate: x509.Certificate
    chain: list[x509.Certificate]
    """The nearest issuer first."""
    key: str
    algorithm: str
    """As ACM names it."""


def read_bundle(certificate: bytes, key: bytes, chain: bytes | None) -> Bundle:
    leaf, *others = _certificates("certificate", certificate)
    if chain and chain.strip():
        others += _certificates("chain", chain)
    algorithm = _algorithm(leaf)
    for each in (leaf, *others):
        _check_dates(each)
        _check_strength(each)
    bundle = Bundle(leaf, _in_order(leaf, others), _key_of(leaf, key), algorithm)
    _check_loads(bundle)
    return bundle


def _blocks(what: str, data: bytes) -> list[Block]:
    try:
        return blocks_in(data)
    except ValueError as error:
        raise Unusable(f"The {what} is cut short: {error}.") from None


def _certificates(what: str, data: bytes) -> list[x509.Certificate]:
    blocks = [each for each in _blocks(what, data) if each.label == "CERTIFICATE"]
    if not blocks:
        raise Unusable(f"The {what} is not PEM with a BEGIN CERTIFICATE line.")
    if len(blocks) > MAX_CERTIFICATES:
        raise Unusable(f"The {what} holds more than {MAX_CERTIFICATES} certificates.")
    try:
        found = [x509.load_der_x509_certificate(each.der()) for each in blocks]
        for each in found:
            # These are parsed only when they are asked for.
            _ = each.subject, each.issuer, each.extensions, each.public_key()
            _ = each.not_valid_before_utc, each.not_valid_after_utc
            _ = each.signature_hash_algorithm
    except _MALFORMED as error:
        raise Unusable(f"The {what} cannot be parsed: {str(error)[:200]}") from None
    return found


def _algorithm(certificate: x509.Certificate) -> str:
    key = certificate.public_key()
    if isinstance(key, rsa.RSAPublicKey) and key.key_size in RSA_BITS:
        return f"RSA_{key.key_size}"
    if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in CURVES:
        return CURVES[key.curve.name]
    kind = f"{type(key).__name__.removesuffix('PublicKey')} {getattr(key, 'key_size', '')}"
    raise Unusable(
        f"The certificate's key is {kind.strip()}. It must be RSA of 2048, 3072 or 4096 bits, or "
        "ECDSA on P-256, P-384 or P-521."
    )


def _check_dates(certificate: x509.Certificate) -> None:
    now, name = datetime.now(UTC), _title(certificate.subject)
    if (end := certificate.not_valid_after_utc) < now:
        raise Unusable(f"The certificate {name} expired at {end:%Y-%m-%d %H:%M} UTC.")
    if (start := certificate.not_valid_before_utc) > now + CLOCK_SKEW:
        raise Unusable(f"The certificate {name} is not valid until {start:%Y-%m-%d %H:%M} UTC.")


def _check_strength(certificate: x509.Certificate) -> None:
    """The common faults that `_check_loads` would meet, with the certificate that has them."""
    key, digest = certificate.public_key(), certificate.signature_hash_algorithm
    name = _title(certificate.subject)
    if isinstance(key, rsa.RSAPublicKey) and key.key_size < MIN_RSA_BITS:
        raise Unusable(f"The certificate {name} has a key of only {key.key_size} bits.")
    if digest and digest.name in ("md5", "sha1") and certificate.issuer != certificate.subject:
        raise Unusable(f"The certificate {name} is signed with {digest.name}, which is too weak.")


def _check_loads(bundle: Bundle) -> None:
    """A load balancer's OpenSSL would refuse, with such a certificate, all the others."""
    try:
        server_context(Identity(pem_of(bundle.certificate, *bundle.chain), bundle.key))
    except ssl.SSLError as error:
        raise Unusable(f"OpenSSL refuses the certificate or its chain: {error.reason}.") from None


def _in_order(leaf: x509.Certificate, others: list[x509.Certificate]) -> list[x509.Certificate]:
    path, left = [leaf], [each for each in dict.fromkeys(others) if each != leaf]
    for certificate in path:  # It grows on the way. A cross-signed one has two issuers.
        path += [each for each in left if _issued(each, certificate)]
        left = [each for each in left if each not in path]
    if left:
        raise Unusable(
            f"The chain is broken: {_title(left[0].subject)} issued neither the certificate nor "
            f"any of its issuers. The chain needs the {_title(path[-1].issuer)} that signed "
            f"{_title(path[-1].subject)}."
        )
    return path[1:]


def _issued(issuer: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(issuer)
    except (InvalidSignature, *_MALFORMED):
        return False
    return True


def _key_of(certificate: x509.Certificate, data: bytes) -> str:
    keys = [each for each in _blocks("private key", data) if each.label.endswith("PRIVATE KEY")]
    if len(keys) != 1:
        raise Unusable(f"The private key must be PEM with one PRIVATE KEY, and has {len(keys)}.")
    (block,) = keys
    if block.label.startswith("ENCRYPTED") or "Proc-Type:" in block.body:
        raise Unusable("The private key is encrypted. Decrypt it first, with `openssl pkey`.")
    try:
        der = block.der()
        key = serialization.load_der_private_key(der, None, unsafe_skip_rsa_key_validation=True)
    except _MALFORMED:
        raise Unusable("The private key cannot be parsed as PKCS #1, PKCS #8 or SEC 1.") from None
    if key.public_key() != certificate.public_key():
        name = _title(certificate.subject)
        raise Unusable(f"The private key does not match the certificate {name}.")
    if isinstance(key, rsa.RSAPrivateKey) and not _is_sound(key.private_numbers()):
        raise Unusable("The private key is damaged: its numbers do not fit together.")
    assert isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey)
    return key_pem(key)


def _is_sound(key: rsa.RSAPrivateNumbers) -> bool:
    """OpenSSL's check but for its proof of the primes, which holds the GIL for up to a second."""
    n, e = key.public_numbers.n, key.public_numbers.e
    return (
        n % 2 == 1
        and key.p * key.q == n
        and min(key.p, key.q) > 1
        and key.iqmp * key.q % key.p == 1
        and all(
            exponent == key.d % (prime - 1) and e * exponent % (prime - 1) == 1
            for prime, exponent in ((key.p, key.dmp1), (key.q, key.dmq1))
        )
    )


def _title(name: x509.Name) -> str:
    return repr(name.rfc4514_string()[:200])
