"""The tags of load balancers, target groups, listeners and rules."""

from collections.abc import Iterable

from marram.api.elbv2.lookup import resource_for
from marram.api.elbv2.tagging import requested_tags, tagged
from marram.api.operation import Access, Call, Shape, any_resource, operation
from marram.api.tag_lists import tag_items
from marram.cloud.record import Record
from marram.cloud.tags import is_reserved, tag_conditions, without_tags
from marram.wire.errors import AwsError, shown

MAX_RESOURCES = 20


def _arns(request: Shape) -> list[str]:
    arns: list[str] = request["ResourceArns"]
    if not 1 <= len(arns) <= MAX_RESOURCES:
        message = f"ResourceArns has {len(arns)} items, and must have 1 to {MAX_RESOURCES}."
        raise AwsError("ValidationError", message)
    return arns


def _resources(call: Call, request: Shape) -> dict[str, Record]:
    return {arn: resource_for(arn).require(call, arn) for arn in _arns(request)}


def _tagging(call: Call, request: Shape) -> Iterable[Access]:
    context = tag_conditions(requested_tags(request), None) or {
        "aws:TagKeys": request.get("TagKeys", [])
    }
    return [resource_for(arn).access_to(call, arn, context) for arn in _arns(request)]


@operation("elbv2", "AddTags", access=_tagging, honours=["ResourceArns", "Tags"])
def add_tags(call: Call, request: Shape) -> Shape:
    for record in _resources(call, request).values():
        call.tx.update(record, tags=tagged(record.tags, request))
    return {}


@operation("elbv2", "RemoveTags", access=_tagging, honours=["ResourceArns", "TagKeys"])
def remove_tags(call: Call, request: Shape) -> Shape:
    keys = set(request["TagKeys"])
    if reserved := next(filter(is_reserved, keys), None):
        raise AwsError("ValidationError", f"The tag key {shown(reserved)} is reserved.")
    for record in _resources(call, request).values():
        call.tx.update(record, tags=without_tags(record.tags, keys))
    return {}


@operation("elbv2", "DescribeTags", access=any_resource, honours=["ResourceArns"])
def describe_tags(call: Call, request: Shape) -> Shape:
    return {
        "TagDescriptions": [
            {"ResourceArn": arn, "Tags": tag_items(record.tags)}
            for arn, record in _resources(call, request).items()
        ]
    }
