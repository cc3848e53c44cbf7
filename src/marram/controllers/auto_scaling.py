"""Keeps each Auto Scaling group at its size. Freed capacity wakes a group that lacked it."""

from marram.cloud.autoscaling.records import AutoScalingGroup
from marram.cloud.autoscaling.scaling import scale
from marram.cloud.database import Database
from marram.cloud.eks.nodegroups import Nodegroup
from marram.cloud.eks.nodes import ready_instances
from marram.cloud.eks.stopping import is_stopped
from marram.cloud.reconciling import Reconciler
from marram.cloud.transaction import Transaction
from marram.reconcile.queue import SETTLED, Outcome


def auto_scaling_controller(database: Database) -> Reconciler:
    return Reconciler(
        "auto-scaling", AutoScalingGroup, lambda id: database.transact(lambda tx: _scale(tx, id))
    )


def _scale(tx: Transaction, id: str) -> Outcome:
    group = tx.get(AutoScalingGroup, id)
    if group is None:
        return SETTLED
    stopped = is_stopped(tx, tx.require(Nodegroup, id).cluster_id)
    if stopped and not group.deleting:
        return SETTLED
    if failure := scale(tx, group, () if stopped else ready_instances(tx, group)):
        return Outcome(f"EC2 to accept a launch. {failure.message}")
    return SETTLED
