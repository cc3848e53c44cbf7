"""Finds the groups that a request names, and says what IAM must allow on them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TypeVar

from marram.api.operation import Access, Call, Shape
from marram.cloud.autoscaling.records import AutoScalingGroup
from marram.cloud.eks.nodegroups import Nodegroup
from marram.cloud.eks.records import Cluster
from marram.cloud.eks.stopping import require_running
from marram.cloud.tags import resource_tag_conditions, tag_conditions
from marram.wire.errors import AwsError, shown

T = TypeVar("T")

NAME = "AutoScalingGroupName"
EVERY_GROUP = {"IncludeManagedResources": True}
"""For `defaults`. The groups of EKS's node groups are the account's own, and always shown."""


def invalid(message: str) -> AwsError:
    return AwsError("ValidationError", message)


def all_groups(call: Call) -> list[AutoScalingGroup]:
    return call.tx.all(AutoScalingGroup, account=call.account, region=call.region)


def find_group(call: Call, name: str) -> AutoScalingGroup | None:
    return call.tx.find(AutoScalingGroup, name=name, account=call.account, region=call.region)


def group_named(call: Call, name: str) -> AutoScalingGroup:
    if group := find_group(call, name):
        return group
    raise invalid(f"AutoScalingGroup name not found - there is none named {shown(name)}.")


def resizable(call: Call, group: AutoScalingGroup) -> AutoScalingGroup:
    nodegroup = call.tx.get(Nodegroup, group.id)
    if (nodegroup or group).deleting:
        raise invalid(f"AutoScalingGroup {group.name} is pending delete.")
    try:
        if nodegroup:
            require_running(call.tx, call.tx.require(Cluster, nodegroup.cluster_id))
    except AwsError as error:
        raise invalid(error.message) from None
    return group


def access_to(call: Call, name: str, requested_tags: Mapping[str, str] | None = None) -> Access:
    group = find_group(call, name)
    tags = resource_tag_conditions("autoscaling", group.tags if group else {})
    absent = f"autoScalingGroup:*:autoScalingGroupName/{name}"
    arn = group.arn if group else f"arn:aws:autoscaling:{call.region}:{call.account}:{absent}"
    return Access(arn, tag_conditions(requested_tags, None) | tags)


def on_group(
    call: Call, request: Shape, requested_tags: Mapping[str, str] | None = None
) -> Iterator[Access]:
    access = access_to(call, request[NAME], requested_tags)
    bounds = request.keys() & {"MinSize", "MaxSize"}
    sizes = {f"autoscaling:{key}": [str(request[key])] for key in bounds}
    yield Access(access.resource, {**access.context, **sizes})


def filtered(
    request: Shape,
    items: Iterable[T],
    readers: Mapping[str, Callable[[T], Collection[str | None]]],
) -> list[T]:
    """An item must pass every filter, by any one of its values. There are no wildcards."""
    tests = []
    for filter in request.get("Filters", []):
        if (name := filter.get("Name", "")) not in readers:
            raise invalid(f"The filter {shown(name)} is not one of {', '.join(readers)}.")
        tests.append((readers[name], set(filter.get("Values", []))))
    return [
        item for item in items if all(wanted.intersection(read(item)) for read, wanted in tests)
    ]
