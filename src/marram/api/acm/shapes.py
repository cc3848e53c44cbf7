"""How a certificate is shown. What the PEM says is read from the PEM."""

import hashlib
from typing import TypeVar

from cryptography import x509
from cryptography.x509.oid import NameOID

from marram.api.operation import Shape
from marram.cloud.acm.certificates import Certificate
from marram.cloud.elb.records import Listener, LoadBalancer
from marram.cloud.record import now
from marram.cloud.transaction import Transaction

E = TypeVar("E", bound=x509.ExtensionType)

KEY_USAGES = {
    "digital_signature": "DIGITAL_SIGNATURE",
    "content_commitment": "NON_REPUDIATION",
    "key_encipherment": "KEY_ENCIPHERMENT",
    "data_encipherment": "DATA_ENCIPHERMENT",
    "key_agreement": "KEY_AGREEMENT",
    "key_cert_sign": "CERTIFICATE_SIGNING",
    "crl_sign": "CRL_SIGNING",
}
PURPOSES = {
    "1.3.6.1.5.5.7.3.1": "TLS_WEB_SERVER_AUTHENTICATION",
    "1.3.6.1.5.5.7.3.2": "TLS_WEB_CLIENT_AUTHENTICATION",
    "1.3.6.1.5.5.7.3.3": "CODE_SIGNING",
    "1.3.6.1.5.5.7.3.4": "EMAIL_PROTECTION",
    "1.3.6.1.5.5.7.3.8": "TIME_STAMPING",
    "1.3.6.1.5.5.7.3.9": "OCSP_SIGNING",
    "2.5.29.37.0": "ANY",
}
SUMMARY_NAMES = 100
_SHARED = """
    CertificateArn DomainName Status Type KeyAlgorithm RenewalEligibility NotBefore NotAfter
    CreatedAt IssuedAt ImportedAt CertificateKeyPairOrigin
"""


def extension(certificate: x509.Certificate, kind: type[E]) -> E | None:
    return next((e.value for e in certificate.extensions if isinstance(e.value, kind)), None)


def in_use_by(tx: Transaction, certificate: Certificate) -> list[str]:
    """The ARNs of the load balancers that serve it."""
    listeners = (each for each in tx.dependants(certificate) if isinstance(each, Listener))
    ids = {each.load_balancer_id for each in listeners if not each.deleting}
    balancers = (tx.require(LoadBalancer, id) for id in ids)
    return sorted(each.arn for each in balancers if not each.deleting)


def detail_shape(tx: Transaction, certificate: Certificate) -> Shape:
    parsed = x509.load_pem_x509_certificate(certificate.certificate.encode())
    users, requested = in_use_by(tx, certificate), not certificate.imported
    validations = [_validation(certificate, name) for name in certificate.names]
    renewal = {"RenewalStatus": "SUCCESS", "DomainValidationOptions": validations}
    serial = abs(parsed.serial_number)
    return {
        "CertificateArn": certificate.arn,
        "DomainName": next(iter(certificate.names), None),
        "SubjectAlternativeNames": list(certificate.names) or None,
        "DomainValidationOptions": validations or None,
        "Serial": serial.to_bytes((serial.bit_length() + 7) // 8 or 1).hex(":"),
        "Subject": parsed.subject.rfc4514_string(),
        "Issuer": _issuer(parsed),
        "CreatedAt": certificate.created,
        "IssuedAt": (certificate.renewed or certificate.created) if requested else None,
        "ImportedAt": certificate.imported,
        "Status": "ISSUED" if now() <= parsed.not_valid_after_utc else "EXPIRED",
        "NotBefore": parsed.not_valid_before_utc,
        "NotAfter": parsed.not_valid_after_utc,
        # AWS answers with a hyphen, whatever its model says.
        "KeyAlgorithm": certificate.key_algorithm.replace("_", "-"),
        "SignatureAlgorithm": _signature(parsed),
        "InUseBy": users,
        "Type": "AMAZON_ISSUED" if requested else "IMPORTED",
        "CertificateKeyPairOrigin": "AWS_MANAGED" if requested else "CUSTOMER_PROVIDED",
        "RenewalEligibility": "ELIGIBLE" if requested else "INELIGIBLE",
        "RenewalSummary": certificate.renewed and renewal | {"UpdatedAt": certificate.renewed},
        "KeyUsages": _key_usages(parsed),
        "ExtendedKeyUsages": _purposes(parsed),
        "Options": {
            "CertificateTransparencyLoggingPreference": certificate.transparency_logging,
            "Export": "DISABLED",
        },
    }


def summary_shape(tx: Transaction, certificate: Certificate) -> Shape:
    detail = detail_shape(tx, certificate)
    return {member: detail[member] for member in _SHARED.split()} | {
        "SubjectAlternativeNameSummaries": list(certificate.names[:SUMMARY_NAMES]) or None,
        "HasAdditionalSubjectAlternativeNames": len(certificate.names) > SUMMARY_NAMES,
        "KeyUsages": [each["Name"] for each in detail["KeyUsages"]],
        "ExtendedKeyUsages": [each["Name"] for each in detail["ExtendedKeyUsages"]],
        "ExportOption": "DISABLED",
        "InUse": bool(detail["InUseBy"]),
    }


def _validation(certificate: Certificate, name: str) -> Shape:
    if certificate.imported:
        return {"DomainName": name}
    # Nothing looks for the record. Terraform configurations are built on there being one.
    domain = name.removeprefix("*.")
    digest = hashlib.sha256(f"{certificate.account} {domain}".encode()).hexdigest()
    record = {
        "Name": f"_{digest[:32]}.{domain}.",
        "Type": "CNAME",
        "Value": f"_{digest[32:]}.acm-validations.aws.",
    }
    return {
        "DomainName": name,
        "ValidationDomain": certificate.validation_domains.get(name, name),
        "ValidationStatus": "SUCCESS",
        "ValidationMethod": certificate.validation_method,
        "ResourceRecord": record if certificate.validation_method == "DNS" else None,
    }


def _issuer(parsed: x509.Certificate) -> str:
    for oid in (NameOID.ORGANIZATION_NAME, NameOID.COMMON_NAME):
        for attribute in parsed.issuer.get_attributes_for_oid(oid):
            return str(attribute.value)
    return parsed.issuer.rfc4514_string()


def _signature(parsed: x509.Certificate) -> str:
    oid, digest = parsed.signature_algorithm_oid.dotted_string, parsed.signature_hash_algorithm
    scheme = "ECDSA" if oid.startswith("1.2.840.10045.") else "RSA"
    return f"{digest.name.upper()}WITH{scheme}" if digest else oid


def _key_usages(parsed: x509.Certificate) -> list[Shape]:
    if (usage := extension(parsed, x509.KeyUsage)) is None:
        return [{"Name": "ANY"}]
    return [{"Name": name} for flag, name in KEY_USAGES.items() if getattr(usage, flag)]


def _purposes(parsed: x509.Certificate) -> list[Shape]:
    oids = [each.dotted_string for each in extension(parsed, x509.ExtendedKeyUsage) or ()]
    return [{"Name": PURPOSES.get(oid, "CUSTOM"), "OID": oid} for oid in oids] or [{"Name": "NONE"}]
