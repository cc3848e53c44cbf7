"""The tags in a request."""

from collections.abc import Mapping

from marram.api.operation import Shape
from marram.api.tag_lists import tag_map
from marram.cloud.tags import merge_or_refuse
from marram.wire.errors import AwsError


def requested_tags(request: Shape) -> dict[str, str]:
    return tag_map(request.get("Tags", ()))


def tagged(current: Mapping[str, str], request: Shape) -> dict[str, str]:
    added = requested_tags(request)
    if len(added) < len(request.get("Tags", ())):
        raise AwsError("DuplicateTagKeys", "The request has two tags with the same key.")
    return merge_or_refuse(current, added, invalid="ValidationError", too_many="TooManyTags")
