"""A key's tags."""

from collections.abc import Mapping

from marram.api.kms.lookup import key_operation
from marram.api.operation import Call, Shape
from marram.cloud.kms.keys import check_not_pending_deletion
from marram.cloud.kms.records import Key
from marram.cloud.tags import merge_or_refuse, tag_conditions, without_tags


def requested_tags(request: Shape) -> dict[str, str]:
    return {tag["TagKey"]: tag["TagValue"] for tag in request.get("Tags", ())}


def tagged(current: Mapping[str, str], request: Shape) -> dict[str, str]:
    added = requested_tags(request)
    return merge_or_refuse(
        current, added, invalid="TagException", too_many="LimitExceededException"
    )


@key_operation(
    "TagResource",
    honours=["Tags"],
    conditions=lambda request: tag_conditions(requested_tags(request), None),
)
def tag_resource(call: Call, key: Key, request: Shape) -> Shape:
    call.tx.update(check_not_pending_deletion(key), tags=tagged(key.tags, request))
    return {}


@key_operation(
    "UntagResource",
    honours=["TagKeys"],
    conditions=lambda request: {"aws:TagKeys": request["TagKeys"]},
)
def untag_resource(call: Call, key: Key, request: Shape) -> Shape:
    call.tx.update(check_not_pending_deletion(key), tags=without_tags(key.tags, request["TagKeys"]))
    return {}


@key_operation("ListResourceTags", page_key="TagKey")
def list_resource_tags(call: Call, key: Key, request: Shape) -> Shape:
    return {"Tags": [{"TagKey": name, "TagValue": value} for name, value in key.tags.items()]}
