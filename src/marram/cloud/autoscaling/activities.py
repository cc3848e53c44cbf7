"""A group's history of launches and terminations. Each ends when its instance is seen to have."""

import uuid
from typing import Literal

from marram.cloud.autoscaling.records import Activity, AutoScalingGroup
from marram.cloud.ec2.instances import instance_state
from marram.cloud.ec2.records import Instance
from marram.cloud.record import now
from marram.cloud.transaction import Transaction

KEPT = 100


def activities_of(tx: Transaction, group: AutoScalingGroup) -> list[Activity]:
    """Oldest first."""
    return tx.all(Activity, owner=group.key)


def begin_activity(
    tx: Transaction,
    group: AutoScalingGroup,
    action: Literal["launch", "terminate"],
    instance_id: str | None,
    cause: str,
) -> Activity:
    return tx.put(
        Activity(
            id=str(uuid.uuid4()),
            account=group.account,
            region=group.region,
            owner=group.key,
            action=action,
            instance_id=instance_id,
            cause=cause,
        )
    )


def end_activity(
    tx: Transaction,
    activity: Activity,
    status: Literal["Successful", "Failed", "Cancelled"],
    message: str | None = None,
) -> None:
    tx.update(activity, status=status, message=message, ended=now())


def interrupt_activity(
    tx: Transaction, instance_id: str, status: Literal["Failed", "Cancelled"], message: str
) -> None:
    if activity := tx.find(Activity, instance_id=instance_id, ended=None):
        end_activity(tx, activity, status, message)


def observe_instance(tx: Transaction, instance_id: str) -> None:
    """Ends its activity, if it has come to where that leads."""
    if activity := tx.find(Activity, instance_id=instance_id, ended=None):
        instance = tx.get(Instance, instance_id)
        state = instance_state(tx, instance) if instance else "terminated"
        if state == ("running" if activity.action == "launch" else "terminated"):
            end_activity(tx, activity, "Successful")
        elif state == "terminated":
            end_activity(tx, activity, "Cancelled", "The instance was terminated first.")


def observe_activities(tx: Transaction, group: AutoScalingGroup) -> None:
    activities = activities_of(tx, group)
    for activity in activities:
        if activity.instance_id and not activity.ended:
            observe_instance(tx, activity.instance_id)
    for activity in activities[:-KEPT]:
        if activity.ended:
            tx.delete(activity)


def failed_launches(tx: Transaction, group: AutoScalingGroup) -> list[Activity]:
    """Those of machines that would not start, since the last that did."""
    failed: list[Activity] = []
    for activity in activities_of(tx, group):
        if activity.action == "launch" and activity.instance_id:
            if activity.status == "Successful":
                failed.clear()
            elif activity.status == "Failed":
                failed.append(activity)
    return failed
