"""A group's tags. Cluster Autoscaler finds groups by them, and learns what their nodes are like."""

from collections.abc import Iterator

from marram.api.autoscaling.lookup import (
    EVERY_GROUP,
    access_to,
    all_groups,
    filtered,
    group_named,
    invalid,
)
from marram.api.operation import Access, Call, Shape, any_resource, operation
from marram.api.tag_lists import tag_map
from marram.cloud.autoscaling.records import AutoScalingGroup
from marram.cloud.tags import merge_or_refuse, without_tags
from marram.wire.errors import shown

RESOURCE_TYPE = "auto-scaling-group"


def _on_tagged_groups(call: Call, request: Shape) -> Iterator[Access]:
    by_group: dict[str, dict[str, str]] = {}
    for tag in request["Tags"]:
        by_group.setdefault(tag.get("ResourceId", ""), {})[tag["Key"]] = tag.get("Value", "")
    return (access_to(call, name, tags) for name, tags in by_group.items())


@operation("autoscaling", "CreateOrUpdateTags", access=_on_tagged_groups, honours=["Tags"])
def create_or_update_tags(call: Call, request: Shape) -> Shape:
    for tag in request["Tags"]:
        group, key = _group_of(call, tag), tag["Key"]
        if "PropagateAtLaunch" not in tag:
            raise invalid(f"The tag {shown(key)} needs PropagateAtLaunch.")
        tags = merge_or_refuse(
            group.tags, tag_map([tag]), invalid="ValidationError", too_many="LimitExceeded"
        )
        others = tuple(each for each in group.unpropagated if each != key)
        unpropagated = others if tag["PropagateAtLaunch"] else (*others, key)
        call.tx.update(group, tags=tags, unpropagated=unpropagated)
    return {}


@operation("autoscaling", "DeleteTags", access=_on_tagged_groups, honours=["Tags"])
def delete_tags(call: Call, request: Shape) -> Shape:
    for tag in request["Tags"]:
        group = _group_of(call, tag)
        tags = without_tags(group.tags, [tag["Key"]])
        unpropagated = tuple(key for key in group.unpropagated if key in tags)
        call.tx.update(group, tags=tags, unpropagated=unpropagated)
    return {}


@operation(
    "autoscaling",
    "DescribeTags",
    access=any_resource,
    honours=["Filters"],
    defaults=EVERY_GROUP,
    page_key=lambda tag: f"{tag['ResourceId']} {tag['Key']}",
)
def describe_tags(call: Call, request: Shape) -> Shape:
    tags = filtered(
        request,
        (tag for group in all_groups(call) for tag in tag_shapes(group)),
        {
            RESOURCE_TYPE: lambda tag: [tag["ResourceId"]],
            "key": lambda tag: [tag["Key"]],
            "value": lambda tag: [tag["Value"]],
            "propagate-at-launch": lambda tag: [str(tag["PropagateAtLaunch"]).lower()],
        },
    )
    return {"Tags": tags}


def _group_of(call: Call, tag: Shape) -> AutoScalingGroup:
    if (type := tag.get("ResourceType", RESOURCE_TYPE)) != RESOURCE_TYPE:
        raise invalid(f"The ResourceType {shown(type)} is not {RESOURCE_TYPE}.")
    return group_named(call, tag.get("ResourceId", ""))


def tag_shapes(group: AutoScalingGroup) -> list[Shape]:
    return [
        {
            "ResourceId": group.name,
            "ResourceType": RESOURCE_TYPE,
            "Key": key,
            "Value": value,
            "PropagateAtLaunch": key not in group.unpropagated,
        }
        for key, value in sorted(group.tags.items())
    ]
