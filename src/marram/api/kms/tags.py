"""A key's tags."""

from collections.abc import Mapping

from marram.api.kms.lookup import key_operation
from marram.api.operation import Call, Shape
from marram.cloud.kms.keys import check_not_pending_deletion
from marram.cloud.kms.records import Key
from marram.cloud.tags import TagError, merge_tags, tag_conditions
from marram.wire.errors import AwsError


def requested_tags(request: Shape) -> dict[str, str]:
    return {tag["TagKey"]: tag["TagValue"] for tag in request.get("Tags", ())}


def tagged(current: Mapping[str, str], request: Shape) -> dict[str, str]:
    try:
        return merge_tags(current, requested_tags(request))
    except TagError as error:
        code = "LimitExceededException" if error.too_many else "TagException"
        raise AwsError(code, str(error)) from None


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
    kept = {name: value for name, value in key.tags.items() if name not in request["TagKeys"]}
    call.tx.update(check_not_pending_deletion(key), tags=kept)
    return {}


@key_operation("ListResourceTags", page_key="TagKey")
def list_resource_tags(call: Call, key: Key, request: Shape) -> Shape:
    return {"Tags": [{"TagKey": name, "TagValue": value} for name, value in key.tags.items()]}
