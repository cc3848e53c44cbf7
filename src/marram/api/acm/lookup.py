"""Finds the certificate that a request names, and says what IAM must allow for it."""

from collections.abc import Iterator

from marram.api.operation import Access, Call, Shape
from marram.api.tag_lists import tag_map
from marram.cloud.acm.certificates import Certificate, find_certificate
from marram.cloud.tags import tag_conditions
from marram.wire.errors import AwsError, shown


def certificate_named(call: Call, request: Shape) -> Certificate:
    arn = request["CertificateArn"]
    if certificate := find_certificate(call.tx, call.account, call.region, arn):
        return certificate
    raise AwsError(
        "ResourceNotFoundException",
        f"Could not find certificate {shown(arn)} in account {call.account}, in {call.region}.",
    )


def requested_tags(request: Shape) -> dict[str, str]:
    return tag_map(request.get("Tags", ()))


def on_certificate(call: Call, request: Shape) -> Iterator[Access]:
    arn = request["CertificateArn"]
    found = find_certificate(call.tx, call.account, call.region, arn)
    yield Access(arn, tag_conditions(requested_tags(request), found.tags if found else None))
