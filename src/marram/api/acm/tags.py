"""A certificate's tags."""

from collections.abc import Mapping

from marram.api.acm.lookup import certificate_named, on_certificate, requested_tags
from marram.api.operation import Call, Shape, operation
from marram.cloud.tags import TagError, merge_tags
from marram.wire.errors import AwsError


def tagged(current: Mapping[str, str], request: Shape) -> dict[str, str]:
    try:
        return merge_tags(current, requested_tags(request))
    except TagError as error:
        code = "TooManyTagsException" if error.too_many else "InvalidTagException"
        raise AwsError(code, str(error)) from None


@operation("acm", "AddTagsToCertificate", access=on_certificate, honours=["CertificateArn", "Tags"])
def add_tags(call: Call, request: Shape) -> Shape:
    certificate = certificate_named(call, request)
    call.tx.update(certificate, tags=tagged(certificate.tags, request))
    return {}


@operation(
    "acm", "RemoveTagsFromCertificate", access=on_certificate, honours=["CertificateArn", "Tags"]
)
def remove_tags(call: Call, request: Shape) -> Shape:
    """A tag that is given with a value goes only if it has that value."""
    certificate = certificate_named(call, request)
    unwanted = {(tag["Key"], tag.get("Value")) for tag in request["Tags"]}
    kept = {
        key: value
        for key, value in certificate.tags.items()
        if unwanted.isdisjoint([(key, value), (key, None)])
    }
    call.tx.update(certificate, tags=kept)
    return {}


@operation("acm", "ListTagsForCertificate", access=on_certificate, honours=["CertificateArn"])
def list_tags(call: Call, request: Shape) -> Shape:
    tags = certificate_named(call, request).tags
    return {"Tags": [{"Key": key, "Value": value} for key, value in tags.items()]}
