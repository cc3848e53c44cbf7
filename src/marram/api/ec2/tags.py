"""CreateTags, DeleteTags and DescribeTags, on the one set of tags that each record has."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from marram.api.ec2.access import access_by_id
from marram.api.ec2.filters import Filters, Reader, candidates, filtered, tag_filter_names
from marram.api.ec2.kinds import TAGGABLE, Kind, distinct
from marram.api.ec2.parameters import Request
from marram.api.ec2.tagging import merged, tag_map
from marram.api.operation import Access, Call, Shape, any_resource, operation
from marram.cloud.ec2.drivers import require_same_driver
from marram.cloud.ec2.records import Instance
from marram.cloud.record import Record
from marram.cloud.tags import is_reserved, tag_conditions
from marram.wire.errors import AwsError

if TYPE_CHECKING:
    from types_boto3_ec2 import type_defs as aws

MAX_TAGS_A_CALL = 1000


class Tag(NamedTuple):
    resource: Record
    key: str
    value: str


FILTERS: Filters[Tag] = {
    "key": "key",
    "value": "value",
    "resource-id": "resource.id",
    "resource-type": "resource.kind",
}
OF_RESOURCES = {"key": "tag_keys", "resource-id": "id"}


def _access(call: Call, request: Request) -> Iterator[Access]:
    tags = request.get("Tags", [])
    if len(tags) > MAX_TAGS_A_CALL:
        message = f"A request may name {MAX_TAGS_A_CALL} tags, not {len(tags)}."
        raise AwsError("InvalidParameterValue", message)
    requested = tag_conditions(tag_map(tags), None)
    for id in distinct(request["Resources"]):
        access = access_by_id(call, _kind_of(id), id)
        yield Access(access.resource, {**access.context, **requested})


@operation("ec2", "CreateTags", access=_access, honours=["Resources", "Tags"])
def create_tags(call: Call, request: Request) -> Shape:
    added = tag_map(request["Tags"])
    for record in _resources(call, request):
        if isinstance(record, Instance):
            require_same_driver(record, added)
        call.tx.update(record, tags=merged(record.tags, added, record.id))
    return {}


@operation("ec2", "DeleteTags", access=_access, honours=["Resources", "Tags"])
def delete_tags(call: Call, request: Request) -> Shape:
    named = {(tag.get("Key", ""), tag.get("Value")) for tag in request.get("Tags", [])}
    for key, _ in named:
        if is_reserved(key):
            raise AwsError("InvalidParameterValue", f"The tag key '{key}' is reserved.")
    for record in _resources(call, request):
        kept = {
            key: value
            for key, value in record.tags.items()
            if (named.isdisjoint([(key, None), (key, value)]) if named else is_reserved(key))
        }
        call.tx.update(record, tags=kept)
    return {}


@operation(
    "ec2",
    "DescribeTags",
    access=any_resource,
    honours=["Filters"],
    page_key=lambda tag: f"{tag['ResourceId']} {tag['Key']}",
)
def describe_tags(call: Call, request: aws.DescribeTagsRequestTypeDef) -> Shape:
    tags = (
        Tag(record, key, value)
        for kind in TAGGABLE
        for record in candidates(call, request, kind, OF_RESOURCES)
        for key, value in record.tags.items()
    )
    by_key = {name: _value_of(name.removeprefix("tag:")) for name in tag_filter_names(request)}
    return {
        "Tags": [
            {"ResourceId": record.id, "ResourceType": record.kind, "Key": key, "Value": value}
            for record, key, value in filtered(call, request, tags, {**FILTERS, **by_key})
        ]
    }


def _value_of(key: str) -> Reader[Tag]:
    return lambda tx, tag: tag.value if tag.key == key else None


def _resources(call: Call, request: Request) -> list[Record]:
    return [_kind_of(id).get(call, id) for id in distinct(request["Resources"])]


def _kind_of(id: str) -> Kind[Record]:
    for kind in TAGGABLE:
        if id.startswith(kind.prefix + "-"):
            return kind
    names = ", ".join(kind.name for kind in TAGGABLE)
    raise AwsError("InvalidID", f"The ID '{id}' is not of a kind that takes tags: {names}.")
