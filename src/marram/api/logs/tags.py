"""A group's tags, by its ARN and by the older calls that take its name."""

from collections.abc import Iterable, Mapping

from marram.api.logs.lookup import group_access, named_group, on_group
from marram.api.operation import Access, Call, Shape, operation
from marram.cloud.tags import merge_or_refuse, without_tags
from marram.wire.errors import AwsError, shown


def tagged(current: Mapping[str, str], request: Shape) -> dict[str, str]:
    invalid = "InvalidParameterException"
    too_many = "TooManyTagsException" if "resourceArn" in request else invalid
    return merge_or_refuse(current, request.get("tags", {}), invalid=invalid, too_many=too_many)


def _on_arn(call: Call, request: Shape) -> Iterable[Access]:
    if not (arn := request["resourceArn"]).startswith("arn:aws:logs:"):
        raise AwsError(
            "ValidationError", f"Invalid resourceArn: {shown(arn)} is not a log group's."
        )
    return [group_access(call, request, "")]


@operation("logs", "TagResource", access=_on_arn, honours=["resourceArn", "tags"])
@operation("logs", "TagLogGroup", access=on_group, honours=["logGroupName", "tags"])
def tag(call: Call, request: Shape) -> Shape:
    group = named_group(call, request)
    call.tx.update(group, tags=tagged(group.tags, request))
    return {}


@operation("logs", "UntagResource", access=_on_arn, honours=["resourceArn", "tagKeys"])
@operation("logs", "UntagLogGroup", access=on_group, honours=["logGroupName", "tags"])
def untag(call: Call, request: Shape) -> Shape:
    group = named_group(call, request)
    removed = {*request.get("tagKeys", ()), *request.get("tags", ())}
    call.tx.update(group, tags=without_tags(group.tags, removed))
    return {}


@operation("logs", "ListTagsForResource", access=_on_arn, honours=["resourceArn"])
@operation("logs", "ListTagsLogGroup", access=on_group, honours=["logGroupName"])
def list_tags(call: Call, request: Shape) -> Shape:
    return {"tags": named_group(call, request).tags}
