"""The instances of a group, and how one is chosen to leave it."""

from collections.abc import Iterator

from msgspec.structs import replace

from marram.api.autoscaling.activities import activity_shape
from marram.api.autoscaling.lookup import (
    EVERY_GROUP,
    NAME,
    access_to,
    all_groups,
    invalid,
    resizable,
)
from marram.api.operation import Access, Call, Shape, any_resource, operation
from marram.cloud.autoscaling.departures import retire
from marram.cloud.autoscaling.records import Activity, AutoScalingGroup, Departure
from marram.cloud.autoscaling.scaling import instances_of, resize
from marram.cloud.ec2.instances import instance_state
from marram.cloud.ec2.launch_templates import VERSION_TAG, LaunchTemplate
from marram.cloud.ec2.records import Instance
from marram.cloud.ec2.zones import zone_id
from marram.cloud.transaction import Transaction
from marram.wire.errors import shown

DECREMENT = "ShouldDecrementDesiredCapacity"


@operation(
    "autoscaling",
    "DescribeAutoScalingInstances",
    access=any_resource,
    honours=["InstanceIds"],
    defaults=EVERY_GROUP,
    page_key="InstanceId",
)
def describe_instances(call: Call, request: Shape) -> Shape:
    ids = set(request.get("InstanceIds", []))
    shapes = [
        instance_shape(call.tx, group, instance) | {NAME: group.name}
        for group in all_groups(call)
        for instance in instances_of(call.tx, group)
        if not ids or instance.id in ids
    ]
    # Only this call has the health in capitals.
    loud = [each | {"HealthStatus": each["HealthStatus"].upper()} for each in shapes]
    return {"AutoScalingInstances": loud}


def _on_their_groups(call: Call, request: Shape) -> Iterator[Access]:
    groups = (_group_of(call, id) for id in _ids(request))
    names = {group.name if group else request.get(NAME, "*") for group in groups}
    return (access_to(call, name) for name in names or ["*"])


@operation(
    "autoscaling",
    "TerminateInstanceInAutoScalingGroup",
    access=_on_their_groups,
    honours=["InstanceId", "InstanceIds", NAME, DECREMENT],
)
def terminate_instance(call: Call, request: Shape) -> Shape:
    several = bool(request.get("InstanceIds"))
    if several == ("InstanceId" in request) or (several and NAME not in request):
        raise invalid(f"Give an InstanceId, or else InstanceIds and their {NAME}.")
    activities = [_terminate(call, request, id) for id in _ids(request)]
    return {"Activities": activities} if several else {"Activity": activities[0]}


def _ids(request: Shape) -> list[str]:
    return list(filter(None, [request.get("InstanceId"), *request.get("InstanceIds", [])]))


def _group_of(call: Call, instance_id: str) -> AutoScalingGroup | None:
    instance = call.tx.get(Instance, instance_id)
    key = instance.group_key if instance and not instance.terminated else None
    return next((group for group in all_groups(call) if group.key == key), None)


def _terminate(call: Call, request: Shape, id: str) -> Shape:
    tx, group = call.tx, _group_of(call, id)
    if group is None or request.get(NAME, group.name) != group.name:
        raise invalid(f"Instance Id not found - No managed instance found for {shown(id)}.")
    resizable(call, group)
    departure = tx.get(Departure, id)
    if departure and departure.reason == "request":
        # A retry must not take a second instance off the size.
        return activity_shape(group, tx.all(Activity, instance_id=id)[-1])
    if request[DECREMENT] and not (departure and departure.reason == "surplus"):
        sizes = group.sizes
        if sizes.desired == sizes.minimum:
            raise invalid(
                f"Terminating {id} without a replacement would take the group {group.name} below "
                f"its MinSize of {sizes.minimum}. Lower that, or do not set {DECREMENT}."
            )
        resize(tx, group, replace(sizes, desired=sizes.desired - 1))
    cause = "A user asked for its termination."
    return activity_shape(group, retire(tx, group, tx.require(Instance, id), "request", cause))


def template_shape(tx: Transaction, group: AutoScalingGroup, version: int | str) -> Shape:
    return {
        "LaunchTemplateId": group.template_id,
        "LaunchTemplateName": (group.copy or tx.require(LaunchTemplate, group.template_id)).name,
        "Version": str(version),
    }


def instance_shape(tx: Transaction, group: AutoScalingGroup, instance: Instance) -> Shape:
    departure = tx.get(Departure, instance.id)
    if instance.desired == "terminated":
        state = "Terminating"
    elif departure:
        state = "Terminating:Wait"
    else:
        state = "Pending" if instance_state(tx, instance) == "pending" else "InService"
    unhealthy = instance.desired == "stopped" or (departure and departure.reason == "unhealthy")
    return {
        "InstanceId": instance.id,
        "InstanceType": instance.instance_type,
        "AvailabilityZone": instance.zone,
        "AvailabilityZoneId": zone_id(instance.zone),
        "LifecycleState": state,
        "HealthStatus": "Unhealthy" if unhealthy else "Healthy",
        "LaunchTemplate": template_shape(tx, group, instance.tags[VERSION_TAG]),
        "ProtectedFromScaleIn": False,
    }
