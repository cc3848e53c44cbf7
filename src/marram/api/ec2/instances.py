"""Looking at instances, and changing their state."""

from __future__ import annotations

import base64
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from marram.api.ec2.access import on
from marram.api.ec2.filters import Filters, described
from marram.api.ec2.instance_shapes import (
    FILTERS,
    STATUS_FILTERS,
    reservation_shapes,
    start_problem,
    state_shape,
)
from marram.api.ec2.kinds import INSTANCE
from marram.api.ec2.parameters import Request
from marram.api.operation import Call, Shape, any_resource, operation
from marram.api.paging import Deferred
from marram.cloud.ec2.instances import instance_state, reboot, start, stop, terminate
from marram.cloud.ec2.records import Instance, console_blob
from marram.cloud.files.consoles import console_tail
from marram.cloud.hosts import is_lost, is_up
from marram.cloud.record import now
from marram.cloud.transaction import Transaction

if TYPE_CHECKING:
    from types_boto3_ec2 import type_defs as aws

CONSOLE_BYTES = 64 * 1024
ON_INSTANCES = on(INSTANCE, "InstanceIds")
_REACHABILITY = {
    "ok": "passed",
    "impaired": "failed",
    "initializing": "initializing",
    "insufficient-data": "insufficient-data",
}


def _health(tx: Transaction, instance: Instance) -> str:
    if instance.desired != "running":
        return "not-applicable"
    if not is_up(tx, instance.host_id):
        return "impaired" if is_lost(tx, instance.host_id) else "insufficient-data"
    if instance_state(tx, instance) == "running":
        return "ok"
    return "impaired" if start_problem(tx, instance) else "initializing"


HEALTH_FILTERS: Filters[Instance] = {
    **STATUS_FILTERS,
    "instance-status.status": _health,
    "system-status.status": _health,
}


@operation(
    "ec2",
    "DescribeInstances",
    access=any_resource,
    honours=["InstanceIds", "Filters"],
    page_key="ReservationId",
)
def describe_instances(call: Call, request: aws.DescribeInstancesRequestTypeDef) -> Shape:
    launches = defaultdict(list)
    for instance in described(call, request, INSTANCE, "InstanceIds", FILTERS):
        launches[instance.reservation_id].append(instance)

    def shape(id: str) -> Shape:
        return reservation_shapes(call.tx, launches[id])[0]

    return {"Reservations": [Deferred(id, partial(shape, id)) for id in launches]}


@operation(
    "ec2",
    "DescribeInstanceStatus",
    access=any_resource,
    honours=["InstanceIds", "Filters", "IncludeAllInstances"],
    page_key="InstanceId",
)
def describe_status(call: Call, request: aws.DescribeInstanceStatusRequestTypeDef) -> Shape:
    return {
        "InstanceStatuses": [
            _status_shape(call.tx, instance)
            for instance in described(call, request, INSTANCE, "InstanceIds", HEALTH_FILTERS)
            if request.get("IncludeAllInstances") or instance_state(call.tx, instance) == "running"
        ]
    }


@operation("ec2", "StopInstances", access=ON_INSTANCES, honours=["InstanceIds", "Force"])
def stop_instances(call: Call, request: aws.StopInstancesRequestTypeDef) -> Shape:
    """Every stop is forced in the end, so `Force` asks for nothing more."""
    return {"StoppingInstances": _change_each(call, request, stop)}


@operation("ec2", "StartInstances", access=ON_INSTANCES, honours=["InstanceIds"])
def start_instances(call: Call, request: aws.StartInstancesRequestTypeDef) -> Shape:
    return {"StartingInstances": _change_each(call, request, start)}


@operation("ec2", "RebootInstances", access=ON_INSTANCES, honours=["InstanceIds"])
def reboot_instances(call: Call, request: aws.RebootInstancesRequestTypeDef) -> Shape:
    _change_each(call, request, reboot)
    return {}


@operation("ec2", "TerminateInstances", access=ON_INSTANCES, honours=["InstanceIds", "Force"])
def terminate_instances(call: Call, request: aws.TerminateInstancesRequestTypeDef) -> Shape:
    return {"TerminatingInstances": _change_each(call, request, terminate)}


@operation(
    "ec2", "GetConsoleOutput", access=on(INSTANCE, "InstanceId"), honours=["InstanceId", "Latest"]
)
def get_console_output(call: Call, request: aws.GetConsoleOutputRequestTypeDef) -> Shape:
    instance = INSTANCE.get(call, request["InstanceId"])
    output = console_tail(call.blobs, console_blob(instance.id), CONSOLE_BYTES, optional=False)
    return {
        "InstanceId": instance.id,
        "Timestamp": now(),
        "Output": base64.b64encode(output).decode() or None,
    }


def _change_each(
    call: Call, request: Request, change: Callable[[Transaction, Instance], Instance]
) -> list[Shape]:
    return [
        {
            "InstanceId": instance.id,
            "PreviousState": state_shape(call.tx, instance),
            "CurrentState": state_shape(call.tx, change(call.tx, instance)),
        }
        for instance in INSTANCE.get_each(call, request["InstanceIds"])
    ]


def _status_shape(tx: Transaction, instance: Instance) -> Shape:
    health = _health(tx, instance)
    check = {"Name": "reachability", "Status": _REACHABILITY.get(health)}
    summary = {"Status": health, "Details": [check] if check["Status"] else None}
    return {
        "InstanceId": instance.id,
        "AvailabilityZone": instance.zone,
        "InstanceState": state_shape(tx, instance),
        "InstanceStatus": summary,
        "SystemStatus": summary,
    }
