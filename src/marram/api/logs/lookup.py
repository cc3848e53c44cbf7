"""The group and the stream that a request names, and what IAM must allow for them."""

from collections.abc import Iterable

from marram.api.operation import Access, Call, Shape
from marram.cloud.logs.groups import LogGroup, LogStream, find_group, find_stream, group_arn
from marram.cloud.tags import tag_conditions
from marram.wire.errors import AwsError, shown

GROUP_MEMBERS = ("logGroupName", "logGroupIdentifier")


def invalid_parameter(message: str) -> AwsError:
    return AwsError("InvalidParameterException", message)


def check_at_most_one(request: Shape, *members: str) -> None:
    if len(given := [member for member in members if member in request]) > 1:
        raise invalid_parameter(f"{' and '.join(given)} cannot be given together.")


def name_in(call: Call, identifier: str) -> str:
    """The ARN of another account's or region's group stays as it is, and so names nothing."""
    return identifier.removeprefix(group_arn(call.region, call.account, "")).removesuffix(":*")


def group_name(call: Call, request: Shape) -> str:
    check_at_most_one(request, *GROUP_MEMBERS)
    for member in (*GROUP_MEMBERS, "resourceArn"):
        if member in request:
            return name_in(call, request[member])
    raise invalid_parameter(f"The request must have {' or '.join(GROUP_MEMBERS)}.")


def named_group(call: Call, request: Shape) -> LogGroup:
    name = group_name(call, request)
    if group := find_group(call.tx, call.account, call.region, name):
        return group
    message = f"The specified log group does not exist: {shown(name)}."
    raise AwsError("ResourceNotFoundException", message)


def named_stream(call: Call, group: LogGroup, request: Shape) -> LogStream:
    name = request["logStreamName"]
    if stream := find_stream(call.tx, group, name):
        return stream
    message = f"The specified log stream does not exist: {shown(name)} in {group.name}."
    raise AwsError("ResourceNotFoundException", message)


def on_group(call: Call, request: Shape) -> Iterable[Access]:
    """As on AWS, an action on a group is one on its stream with no name, which `NAME:*` covers."""
    return [group_access(call, request, f":log-stream:{request.get('logStreamName', '')}")]


def group_access(call: Call, request: Shape, suffix: str, action: str | None = None) -> Access:
    name = group_name(call, request)
    group = find_group(call.tx, call.account, call.region, name)
    tags = request.get("tags")
    context = tag_conditions(tags if isinstance(tags, dict) else None, group.tags if group else {})
    if removed := tags if isinstance(tags, list) else request.get("tagKeys"):
        context["aws:TagKeys"] = removed
    return Access(group_arn(call.region, call.account, name) + suffix, context, action)
