"""Certificate authorities and their certificates. Marram's own keys are P-256, quick to make."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address, IPv4Network, IPv6Network

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

AUTHORITY_LIFETIME = timedelta(days=3650)
CERTIFICATE_LIFETIME = timedelta(days=365)
CLOCK_SKEW = timedelta(minutes=5)

PrivateKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey
PublicKey = ec.EllipticCurvePublicKey | rsa.RSAPublicKey


@dataclass(frozen=True)
class Identity:
    """A certificate and its private key, in PEM."""

    certificate: str
    key: str


@dataclass(frozen=True)
class Subject:
    """Kubernetes reads `name` as the user and `groups` as its groups."""

    name: str
    groups: tuple[str, ...] = ()
    dns_names: tuple[str, ...] = ()
    addresses: tuple[str, ...] = ()
    """With a DNS name or an address, the certificate is a server's as well as a client's."""


def new_key() -> str:
    return key_pem(ec.generate_private_key(ec.SECP256R1()))


def new_authority(name: str, only_domains: Sequence[str] = ()) -> Identity:
    """With `only_domains`, its certificates are good for no other name, and for no address."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = _name(name)
    builder = (
        _builder(subject, subject, key.public_key(), AUTHORITY_LIFETIME)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_key_usage(signs_certificates=True), critical=True)
    )
    if only_domains:
        addresses = [x509.IPAddress(IPv4Network("0.0.0.0/0")), x509.IPAddress(IPv6Network("::/0"))]
        constraints = x509.NameConstraints([x509.DNSName(d) for d in only_domains], addresses)
        builder = builder.add_extension(constraints, critical=True)
    return Identity(_signed(builder, key), key_pem(key))


def issue(
    authority: Identity, subject: Subject, lifetime: timedelta = CERTIFICATE_LIFETIME
) -> Identity:
    key = ec.generate_private_key(ec.SECP256R1())
    return Identity(_certify(authority, subject, key.public_key(), lifetime), key_pem(key))


def issue_for_site(authority: Identity, names: Sequence[str], key: PrivateKey) -> Identity:
    """A certificate that is good for a server, and that lets nobody in anywhere as a client."""
    subject = Subject(names[0], dns_names=tuple(names))
    certificate = _certify(authority, subject, key.public_key(), CERTIFICATE_LIFETIME, client=False)
    return Identity(certificate, key_pem(key))


def sign_request(
    authority: Identity,
    subject: Subject,
    request_pem: str,
    lifetime: timedelta = CERTIFICATE_LIFETIME,
) -> str:
    """Certify the key in a signing request as `subject`, whatever names the request asks for."""
    try:
        request = x509.load_pem_x509_csr(request_pem.encode())
        key = request.public_key()
    except (ValueError, UnsupportedAlgorithm) as error:
        raise ValueError("The signing request is not valid PEM for a known key type.") from error
    if not isinstance(key, ec.EllipticCurvePublicKey) or not request.is_signature_valid:
        raise ValueError("The signing request must be signed by its own ECDSA key.")
    return _certify(authority, subject, key, lifetime)


def subject_requested(request_pem: bytes) -> Subject | None:
    """None if it is malformed, or asks for what a `Subject` cannot say."""
    try:
        request = x509.load_pem_x509_csr(request_pem)
        names = request.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        (name,) = request.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    except (
        ValueError,
        x509.ExtensionNotFound,
        x509.DuplicateExtension,
        x509.UnsupportedGeneralNameType,
    ):
        return None
    groups = request.subject.get_attributes_for_oid(NameOID.ORGANIZATION_NAME)
    subject = Subject(
        str(name.value),
        tuple(str(group.value) for group in groups),
        tuple(names.get_values_for_type(x509.DNSName)),
        tuple(map(str, names.get_values_for_type(x509.IPAddress))),
    )
    return subject if len(names) == len(subject.dns_names) + len(subject.addresses) else None


def renewed(authority: Identity, certificate: str, lifetime: timedelta) -> str:
    """The same names, uses and key, from now on."""
    old = x509.load_pem_x509_certificate(certificate.encode())
    key = old.public_key()
    assert isinstance(key, PublicKey)
    builder = _builder(old.subject, old.issuer, key, lifetime)
    for extension in old.extensions:
        if not isinstance(extension.value, x509.SubjectKeyIdentifier):
            builder = builder.add_extension(extension.value, extension.critical)
    return _signed(builder, _signer(authority))


def expiry_of(certificate: str) -> datetime:
    return x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc


def renewal_time(certificate: str) -> datetime:
    """Halfway through its validity, which leaves the other half for outages."""
    parsed = x509.load_pem_x509_certificate(certificate.encode())
    start, end = parsed.not_valid_before_utc, parsed.not_valid_after_utc
    return start + (end - start) / 2


def root_of(chain: str) -> str:
    """What a client must trust. OpenSSL does not stop at an intermediate."""
    return pem_of(x509.load_pem_x509_certificates(chain.encode())[-1])


def with_issuers(leaf: Identity, authority: Identity) -> Identity:
    return Identity(leaf.certificate + authority.certificate, leaf.key)


def _signer(authority: Identity) -> PrivateKey:
    # A site's RSA key was checked when it was given, and a check holds the GIL for up to a second.
    pem = authority.key.encode()
    key = serialization.load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
    assert isinstance(key, PrivateKey)
    return key


def _key_identifier(issuer: x509.Certificate, key: PublicKey) -> x509.AuthorityKeyIdentifier:
    """A site's tools may have made the issuer's own by any method, and the two must agree."""
    for extension in issuer.extensions:
        if isinstance(extension.value, x509.SubjectKeyIdentifier):
            return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(extension.value)
    return x509.AuthorityKeyIdentifier.from_issuer_public_key(key)


def _certify(
    authority: Identity, subject: Subject, key: PublicKey, lifetime: timedelta, client: bool = True
) -> str:
    signer = _signer(authority)
    issuer = x509.load_pem_x509_certificate(authority.certificate.encode())
    names: list[x509.GeneralName] = [x509.DNSName(name) for name in subject.dns_names]
    names += [x509.IPAddress(IPv4Address(address)) for address in subject.addresses]
    purposes = [ExtendedKeyUsageOID.CLIENT_AUTH] if client else []
    usage = _key_usage(signs_certificates=False, enciphers=isinstance(key, rsa.RSAPublicKey))
    builder = (
        _builder(_name(subject.name, subject.groups), issuer.subject, key, lifetime)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(_key_identifier(issuer, signer.public_key()), critical=False)
    )
    if names:
        purposes.append(ExtendedKeyUsageOID.SERVER_AUTH)
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    return _signed(builder.add_extension(x509.ExtendedKeyUsage(purposes), critical=False), signer)


def _builder(
    subject: x509.Name, issuer: x509.Name, key: PublicKey, lifetime: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer, subject, key, x509.random_serial_number(), now - CLOCK_SKEW, now + lifetime
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)


def _name(common_name: str, groups: Iterable[str] = ()) -> x509.Name:
    organizations = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group) for group in groups]
    return x509.Name([*organizations, x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _key_usage(*, signs_certificates: bool, enciphers: bool = False) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=enciphers,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        encipher_only=False,
        decipher_only=False,
    )


def _signed(builder: x509.CertificateBuilder, key: PrivateKey) -> str:
    return pem_of(builder.sign(key, hashes.SHA256()))


def key_pem(key: PrivateKey) -> str:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    ).decode()


def pem_of(*certificates: x509.Certificate) -> str:
    return "".join(each.public_bytes(serialization.Encoding.PEM).decode() for each in certificates)
