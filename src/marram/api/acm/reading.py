"""Certificates, described and listed. No operation gives out a private key."""

from marram.api.acm.lookup import certificate_named, on_certificate
from marram.api.acm.shapes import detail_shape, summary_shape
from marram.api.operation import Call, Shape, any_resource, operation
from marram.cloud.acm.certificates import Certificate, certificates_in
from marram.wire.errors import AwsError


class _Summary(Shape):
    """With its place among the pages, which depends on the request."""

    def __init__(self, call: Call, certificate: Certificate, *, newest_first: bool) -> None:
        super().__init__(summary_shape(call.tx, certificate))
        moment = round(certificate.created.timestamp() * 1e6)
        self.position = f"{10**18 - moment if newest_first else moment:019}{certificate.id}"


@operation("acm", "DescribeCertificate", access=on_certificate, honours=["CertificateArn"])
def describe_certificate(call: Call, request: Shape) -> Shape:
    return {"Certificate": detail_shape(call.tx, certificate_named(call, request))}


@operation("acm", "GetCertificate", access=on_certificate, honours=["CertificateArn"])
def get_certificate(call: Call, request: Shape) -> Shape:
    certificate = certificate_named(call, request)
    return {"Certificate": certificate.certificate, "CertificateChain": certificate.chain or None}


@operation(
    "acm",
    "ListCertificates",
    access=any_resource,
    honours=[
        "CertificateStatuses",
        "CertificateKeyPairOrigins",
        "Includes.keyTypes",
        "Includes.keyUsage",
        "Includes.extendedKeyUsage",
        "Includes.exportOption",
        "SortBy",
        "SortOrder",
    ],
    page_key=lambda summary: summary.position,
)
def list_certificates(call: Call, request: Shape) -> Shape:
    if ("SortBy" in request) != ("SortOrder" in request):
        raise AwsError("InvalidArgsException", "SortBy and SortOrder must be given together.")
    key_types = request.get("Includes", {}).get("keyTypes")
    summaries = (
        _Summary(call, each, newest_first=request.get("SortOrder") == "DESCENDING")
        for each in certificates_in(call.tx, call.account, call.region)
        if (each.key_algorithm in key_types if key_types else _listed_by_default(each))
    )
    return {"CertificateSummaryList": [each for each in summaries if _fits(each, request)]}


def _listed_by_default(certificate: Certificate) -> bool:
    return certificate.key_algorithm == "RSA_2048" and bool(certificate.names)


def _fits(summary: Shape, request: Shape) -> bool:
    includes = request.get("Includes", {})
    tests = [
        (request.get("CertificateStatuses"), [summary["Status"]]),
        (request.get("CertificateKeyPairOrigins"), [summary["CertificateKeyPairOrigin"]]),
        (includes.get("keyUsage"), [*summary["KeyUsages"], "ANY"]),
        (includes.get("extendedKeyUsage"), [*summary["ExtendedKeyUsages"], "ANY"]),
        ([includes.get("exportOption", "DISABLED")], [summary["ExportOption"]]),
    ]
    return all(not wanted or set(wanted) & set(has) for wanted, has in tests)
