"""The one way out of a group: an instance is let go, drained if it is a Ready node, and ended."""

from datetime import timedelta

from marram.cloud.autoscaling.activities import begin_activity, interrupt_activity, observe_instance
from marram.cloud.autoscaling.records import Activity, AutoScalingGroup, Departure, Reason
from marram.cloud.ec2.records import Instance
from marram.cloud.record import now
from marram.cloud.transaction import Transaction

DRAIN_PATIENCE = timedelta(minutes=15)
DELETION_PATIENCE = timedelta(minutes=5)

_PATIENCE: dict[Reason, timedelta] = {
    "surplus": DRAIN_PATIENCE,
    "request": DRAIN_PATIENCE,
    "unhealthy": DRAIN_PATIENCE,
    "deletion": DELETION_PATIENCE,
}


def departures_of(tx: Transaction, group: AutoScalingGroup) -> list[Departure]:
    return tx.all(Departure, group_key=group.key)


def retire(
    tx: Transaction, group: AutoScalingGroup, instance: Instance, reason: Reason, cause: str
) -> Activity:
    """From now on the instance does not count toward the group's size."""
    departure = tx.get(Departure, instance.id) or Departure(
        id=instance.id, owner=instance.key, group_key=group.key, reason=reason, deadline=None
    )
    bound = now() + _PATIENCE[reason] if reason in _PATIENCE else None
    deadline = min(filter(None, (departure.deadline, bound)), default=None)
    tx.update(departure, reason=reason, deadline=deadline)
    # A launch that has succeeded is not cancelled, even if no pass has noted it yet.
    observe_instance(tx, instance.id)
    interrupt_activity(tx, instance.id, "Cancelled", cause)
    return begin_activity(tx, group, "terminate", instance.id, cause)


def recall(tx: Transaction, departure: Departure) -> None:
    tx.delete(departure)
    interrupt_activity(tx, departure.id, "Cancelled", "The group needs the instance after all.")
