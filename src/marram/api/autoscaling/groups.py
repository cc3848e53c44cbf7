"""A group's description, its sizes and its processes."""

from collections.abc import Callable, Collection
from functools import partial

from marram.api.autoscaling.instances import instance_shape, template_shape
from marram.api.autoscaling.lookup import (
    EVERY_GROUP,
    NAME,
    all_groups,
    filtered,
    group_named,
    invalid,
    on_group,
    resizable,
)
from marram.api.autoscaling.tags import tag_shapes
from marram.api.operation import Call, Shape, any_resource, operation
from marram.cloud.autoscaling.records import MAX_NODES, AutoScalingGroup, Sizes
from marram.cloud.autoscaling.scaling import instances_of, resize
from marram.cloud.ec2.records import Subnet
from marram.cloud.ec2.zones import zone_id
from marram.cloud.elb.records import TargetGroup
from marram.cloud.record import iso_time, now
from marram.cloud.transaction import Transaction
from marram.wire.errors import shown

PROCESSES = (
    "Launch",
    "Terminate",
    "HealthCheck",
    "ReplaceUnhealthy",
    "AddToLoadBalancer",
    "AlarmNotification",
    "AZRebalance",
    "InstanceRefresh",
    "ScheduledActions",
)

_Reader = Callable[[AutoScalingGroup], Collection[str | None]]


@operation(
    "autoscaling",
    "DescribeAutoScalingGroups",
    access=any_resource,
    honours=["AutoScalingGroupNames", "Filters", "IncludeInstances"],
    defaults=EVERY_GROUP,
    page_key=NAME,
)
def describe_groups(call: Call, request: Shape) -> Shape:
    readers: dict[str, _Reader] = {
        "tag-key": lambda group: group.tags.keys(),
        "tag-value": lambda group: group.tags.values(),
    }
    for filter in request.get("Filters", []):
        if (name := filter.get("Name", "")).startswith("tag:"):
            readers[name] = partial(_tag_value, name.removeprefix("tag:"))
    names = set(request.get("AutoScalingGroupNames", []))
    named = (group for group in all_groups(call) if not names or group.name in names)
    with_instances = request.get("IncludeInstances", True)
    groups = filtered(request, named, readers)
    return {"AutoScalingGroups": [_shape(call.tx, each, with_instances) for each in groups]}


def _tag_value(key: str, group: AutoScalingGroup) -> list[str | None]:
    return [group.tags.get(key)]


@operation("autoscaling", "SetDesiredCapacity", access=on_group, honours=[NAME, "DesiredCapacity"])
def set_desired_capacity(call: Call, request: Shape) -> Shape:
    return update_group(call, request)


@operation(
    "autoscaling",
    "UpdateAutoScalingGroup",
    access=on_group,
    honours=[NAME, "MinSize", "MaxSize", "DesiredCapacity"],
)
def update_group(call: Call, request: Shape) -> Shape:
    group = resizable(call, group_named(call, request[NAME]))
    minimum: int = request.get("MinSize", group.sizes.minimum)
    maximum: int = request.get("MaxSize", group.sizes.maximum)
    # As on AWS, a desired capacity that is not given moves with the bounds.
    bounded = max(minimum, min(group.sizes.desired, maximum))
    desired: int = request.get("DesiredCapacity", bounded)
    resize(call.tx, group, checked_sizes(group.name, minimum, desired, maximum))
    return {}


def checked_sizes(name: str, minimum: int, desired: int, maximum: int) -> Sizes:
    if not 0 <= minimum <= desired <= maximum <= MAX_NODES:
        raise invalid(
            f"The group {name} must have 0 <= MinSize <= DesiredCapacity <= MaxSize <= "
            f"{MAX_NODES}, but they would be {minimum}, {desired} and {maximum}."
        )
    return Sizes(minimum=minimum, maximum=maximum, desired=desired)


@operation("autoscaling", "SuspendProcesses", access=on_group, honours=[NAME, "ScalingProcesses"])
def suspend_processes(call: Call, request: Shape) -> Shape:
    group = group_named(call, request[NAME])
    call.tx.update(group, suspended=dict.fromkeys(_processes(request), now()) | group.suspended)
    return {}


@operation("autoscaling", "ResumeProcesses", access=on_group, honours=[NAME, "ScalingProcesses"])
def resume_processes(call: Call, request: Shape) -> Shape:
    group, resumed = group_named(call, request[NAME]), _processes(request)
    kept = {name: since for name, since in group.suspended.items() if name not in resumed}
    call.tx.update(group, suspended=kept)
    return {}


def _processes(request: Shape) -> Collection[str]:
    names: Collection[str] = request.get("ScalingProcesses") or PROCESSES
    for name in names:
        if name not in PROCESSES:
            raise invalid(f"The process {shown(name)} is not one of {', '.join(PROCESSES)}.")
    return names


def _launch_shape(tx: Transaction, group: AutoScalingGroup) -> Shape:
    template = template_shape(tx, group, group.template_version)
    if group.copy:
        return {"LaunchTemplate": template}
    overrides = [{"InstanceType": name} for name in group.instance_types]
    return {
        "MixedInstancesPolicy": {
            "LaunchTemplate": {"LaunchTemplateSpecification": template, "Overrides": overrides},
            "InstancesDistribution": {"OnDemandAllocationStrategy": "prioritized"},
        }
    }


def _shape(tx: Transaction, group: AutoScalingGroup, with_instances: bool) -> Shape:
    zones = sorted({tx.require(Subnet, id).zone for id in group.subnet_ids})
    instances = instances_of(tx, group) if with_instances else []
    target_groups = (tx.get(TargetGroup, id) for id in group.target_group_ids)
    return {
        NAME: group.name,
        "AutoScalingGroupARN": group.arn,
        "CreatedTime": group.created,
        "Status": "Delete in progress" if group.deleting else None,
        "MinSize": group.sizes.minimum,
        "MaxSize": group.sizes.maximum,
        "DesiredCapacity": group.sizes.desired,
        **_launch_shape(tx, group),
        "AvailabilityZones": zones,
        "AvailabilityZoneIds": list(map(zone_id, zones)),
        "VPCZoneIdentifier": ",".join(group.subnet_ids),
        "Instances": [instance_shape(tx, group, each) for each in instances],
        "SuspendedProcesses": [
            {"ProcessName": name, "SuspensionReason": f"User suspended at {iso_time(since)}"}
            for name, since in group.suspended.items()
        ],
        "Tags": tag_shapes(group),
        "TargetGroupARNs": [each.arn for each in target_groups if each],
        "DefaultCooldown": 0,
        "HealthCheckType": "EC2",
        "HealthCheckGracePeriod": 0,
        "NewInstancesProtectedFromScaleIn": False,
        "LoadBalancerNames": [],
        "EnabledMetrics": [],
    }
