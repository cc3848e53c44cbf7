"""A certificate's life: imported or requested, renewed, and deleted."""

import re
import uuid
from collections.abc import Iterator, Mapping
from datetime import timedelta
from functools import partial
from typing import Any

from cryptography import x509
from cryptography.x509.oid import NameOID

from marram.api.acm.lookup import certificate_named, on_certificate, requested_tags
from marram.api.acm.shapes import extension, in_use_by
from marram.api.acm.tags import tagged
from marram.api.operation import Access, Call, Shape, operation
from marram.cloud.acm.certificates import Certificate, certificates_in
from marram.cloud.acm.issuing import check_request, issue_certificate, key_for, renew, within
from marram.cloud.database import Database
from marram.cloud.quotas import DEFAULTS, require_room
from marram.cloud.record import now
from marram.cloud.tags import tag_conditions
from marram.cloud.transaction import Transaction
from marram.pki.importing import Unusable, pem_of, read_bundle
from marram.wire.errors import AwsError, shown

MAX_CERTIFICATES = DEFAULTS["certificates"]
"""Unless the operator chooses another quota."""
MAX_CHAIN_BYTES = 128 * 1024
TOKEN_LIFETIME = timedelta(hours=1)
TRANSPARENCY = "CertificateTransparencyLoggingPreference"

# Its last label starts with no digit, so that an address is not taken for a name.
_HOST_NAME = re.compile(r"(\*\.)?([a-z0-9_-]{1,63}\.){0,126}[a-z][a-z0-9_-]{0,62}")


def _to_create(call: Call, request: Shape, keys: Mapping[str, list[str]]) -> Iterator[Access]:
    tags = requested_tags(request)
    pattern = f"arn:aws:acm:{call.region}:{call.account}:certificate/*"
    yield Access(pattern, {**keys, **tag_conditions(tags, None)})
    if tags:
        yield Access(pattern, tag_conditions(tags, None), "acm:AddTagsToCertificate")


def _to_import(call: Call, request: Shape) -> Iterator[Access]:
    again = "CertificateArn" in request
    return on_certificate(call, request) if again else _to_create(call, request, {})


def _to_request(call: Call, request: Shape) -> Iterator[Access]:
    keys = {
        "acm:DomainNames": list(_requested_names(request)),
        "acm:KeyAlgorithm": [request.get("KeyAlgorithm", "RSA_2048")],
        "acm:ValidationMethod": [request.get("ValidationMethod", "EMAIL")],
        "acm:CertificateTransparencyLogging": [_transparency(request, "ENABLED")],
    }
    return _to_create(call, request, keys)


@operation(
    "acm",
    "ImportCertificate",
    access=_to_import,
    honours=["CertificateArn", "Certificate", "PrivateKey", "CertificateChain", "Tags"],
)
def import_certificate(call: Call, request: Shape) -> Shape:
    old = certificate_named(call, request) if "CertificateArn" in request else None
    if old and not old.imported:
        raise AwsError("ValidationError", f"{old.arn} was requested, so it cannot be imported.")
    if old and request.get("Tags"):
        message = "Tagging is not permitted on re-import. Use AddTagsToCertificate."
        raise AwsError("ValidationError", message)
    try:
        chain = request.get("CertificateChain")
        if len(chain or b"") > MAX_CHAIN_BYTES:
            raise Unusable(f"The chain is over {MAX_CHAIN_BYTES} bytes.")
        bundle = read_bundle(request["Certificate"], request["PrivateKey"], chain)
    except Unusable as error:
        raise AwsError("ValidationError", str(error)) from None
    if old and old.key_algorithm != bundle.algorithm:
        message = f"{old.arn} has a key of {old.key_algorithm}, and this is {bundle.algorithm}."
        raise AwsError("ValidationError", message)
    certificate = call.tx.update(
        old or _blank(call, request),
        names=_names_in(bundle.certificate),
        certificate=pem_of(bundle.certificate),
        chain=pem_of(*bundle.chain),
        private_key=bundle.key,
        key_algorithm=bundle.algorithm,
        imported=now(),
    )
    return {"CertificateArn": certificate.arn}


@operation(
    "acm",
    "RequestCertificate",
    access=_to_request,
    honours=["DomainName", "SubjectAlternativeNames", "KeyAlgorithm", "IdempotencyToken", "Tags"],
    recorded=["ValidationMethod", "DomainValidationOptions", f"Options.{TRANSPARENCY}"],
    defaults={"Options.Export": "DISABLED"},
)
def request_certificate(call: Call, request: Shape) -> Shape:
    names, token = _requested_names(request), request.get("IdempotencyToken")
    if earlier := _first_try(call.tx, call, token, names):
        return {"CertificateArn": earlier.arn}
    if (method := request.get("ValidationMethod", "EMAIL")) == "HTTP":
        raise AwsError("ValidationError", "ValidationMethod HTTP is only for CloudFront.")
    blank = _blank(
        call,
        request,
        names=names,
        key_algorithm=request.get("KeyAlgorithm", "RSA_2048"),
        idempotency_token=token,
        validation_method=method,
        validation_domains=_validation_domains(request, names),
        transparency_logging=_transparency(request, "ENABLED"),
    )
    check_request(call.tx, blank)
    call.afterwards.append(partial(_issue, call, blank))
    return {"CertificateArn": blank.arn}


async def _issue(call: Call, blank: Certificate, database: Database) -> None:
    key = await key_for(blank)

    def store(tx: Transaction) -> None:
        # Other requests went on while the key was made. Clients retry on this code.
        if _first_try(tx, call, blank.idempotency_token, blank.names):
            message = "A request with this IdempotencyToken was under way. Try again."
            raise AwsError("ThrottlingException", message)
        require_room(tx, "certificates", call.account)
        issue_certificate(tx, blank, key)

    await database.transact(store)


@operation("acm", "RenewCertificate", access=on_certificate, honours=["CertificateArn"])
def renew_certificate(call: Call, request: Shape) -> Shape:
    certificate = _requested(call, request, "ValidationError")
    call.afterwards.append(partial(renew, certificate=certificate))
    return {}


@operation(
    "acm",
    "UpdateCertificateOptions",
    access=on_certificate,
    honours=["CertificateArn"],
    recorded=[f"Options.{TRANSPARENCY}"],
    defaults={"Options.Export": "DISABLED"},
)
def update_certificate_options(call: Call, request: Shape) -> Shape:
    certificate = _requested(call, request, "InvalidStateException")
    preference = _transparency(request, certificate.transparency_logging)
    call.tx.update(certificate, transparency_logging=preference)
    return {}


@operation("acm", "DeleteCertificate", access=on_certificate, honours=["CertificateArn"])
def delete_certificate(call: Call, request: Shape) -> Shape:
    certificate = certificate_named(call, request)
    if users := in_use_by(call.tx, certificate):
        message = f"Certificate {certificate.arn} is in use by {', '.join(users[:5])}."
        raise AwsError("ResourceInUseException", message)
    call.tx.update(certificate, deleting=True)
    return {}


def _first_try(
    tx: Transaction, call: Call, token: str | None, names: tuple[str, ...]
) -> Certificate | None:
    """Unlike other services' tokens, ACM's may come again with other names."""
    for each in certificates_in(tx, call.account, call.region) if token else ():
        recent = now() < each.created + TOKEN_LIFETIME
        if recent and (each.idempotency_token, each.names) == (token, names):
            return each
    return None


def _blank(call: Call, request: Shape, **fields: Any) -> Certificate:
    require_room(call.tx, "certificates", call.account)
    empty: Shape = {"names": (), "certificate": "", "chain": "", "private_key": ""}
    return Certificate(
        id=str(uuid.uuid4()),
        account=call.account,
        region=call.region,
        tags=tagged({}, request),
        **empty | fields,
    )


def _requested(call: Call, request: Shape, code: str) -> Certificate:
    certificate = certificate_named(call, request)
    if certificate.imported:
        raise AwsError(code, f"{certificate.arn} was imported, so only another import changes it.")
    return certificate


def _transparency(request: Shape, default: str) -> str:
    return str(request.get("Options", {}).get(TRANSPARENCY, default))


def _requested_names(request: Shape) -> tuple[str, ...]:
    names = (request["DomainName"], *request.get("SubjectAlternativeNames", ()))
    return tuple(dict.fromkeys(name.lower() for name in names))


def _validation_domains(request: Shape, names: tuple[str, ...]) -> dict[str, str]:
    options = request.get("DomainValidationOptions", ())
    domains = {each["DomainName"].lower(): each["ValidationDomain"].lower() for each in options}
    for name, domain in domains.items():
        if name not in names or not within(name, domain):
            raise AwsError(
                "InvalidDomainValidationOptionsException",
                f"{shown(name)} must be one of the certificate's names, and lie in its "
                f"ValidationDomain, {shown(domain)}.",
            )
    return domains


def _names_in(certificate: x509.Certificate) -> tuple[str, ...]:
    names = [str(a.value) for a in certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)]
    if others := extension(certificate, x509.SubjectAlternativeName):
        names += others.get_values_for_type(x509.DNSName)
    return tuple(dict.fromkeys(filter(_HOST_NAME.fullmatch, map(str.lower, names))))
