"""A certificate's tags."""

from collections.abc import Mapping

from marram.api.acm.lookup import certificate_named, on_certificate, requested_tags
from marram.api.operation import Call, Shape, operation
from marram.api.tag_lists import tag_items
from marram.cloud.tags import merge_or_refuse


def tagged(current: Mapping[str, str], request: Shape) -> dict[str, str]:
    added = requested_tags(request)
    return merge_or_refuse(
        current, added, invalid="InvalidTagException", too_many="TooManyTagsException"
    )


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
    return {"Tags": tag_items(certificate_named(call, request).tags)}
