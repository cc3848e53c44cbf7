"""Keeps each Auto Scaling group at its size, and its instances in its target groups.

Freed capacity wakes a group that lacked it.
"""

from marram.cloud.autoscaling.records import AutoScalingGroup, Departure
from marram.cloud.autoscaling.scaling import instances_of, scale
from marram.cloud.database import Database
from marram.cloud.ec2.instances import instance_state
from marram.cloud.eks.members import member_statuses
from marram.cloud.eks.nodegroups import Nodegroup
from marram.cloud.eks.nodes import nodes_of, ready_instances
from marram.cloud.eks.records import ClusterStatus
from marram.cloud.eks.stopping import is_stopped, is_stopped_with_cluster
from marram.cloud.elb.records import TargetGroup
from marram.cloud.elb.targets import deregister_targets, register_targets
from marram.cloud.reconciling import Reconciler, transacting
from marram.cloud.transaction import Transaction
from marram.reconcile.queue import SETTLED, Outcome
from marram.wire.errors import AwsError


def auto_scaling_controller(database: Database) -> Reconciler:
    return transacting(database, "auto-scaling", AutoScalingGroup, _scale)


def _scale(tx: Transaction, id: str) -> Outcome:
    group = tx.get(AutoScalingGroup, id)
    if group is None:
        return SETTLED
    if nodegroup := tx.get(Nodegroup, id):
        stopped = is_stopped(tx, nodegroup.cluster_id)
    else:
        stopped = any(is_stopped_with_cluster(tx, each.id) for each in instances_of(tx, group))
    if stopped and not group.deleting:
        return SETTLED
    if nodegroup and not group.deleting and _is_too_early(tx, nodegroup.cluster_id):
        return Outcome("its cluster's control plane to start")
    # As on AWS, only a node group drains its nodes.
    to_drain = ready_instances(tx, group) if nodegroup and not stopped else ()
    if failure := scale(tx, group, to_drain):
        return Outcome(f"EC2 to accept a launch. {failure.message}")
    return SETTLED


def _is_too_early(tx: Transaction, cluster_id: str) -> bool:
    """A control plane takes longer than its nodes, so it has the host to itself until it runs."""
    if tx.field_of(ClusterStatus.key_of(cluster_id), "state") not in (None, "CREATING"):
        return False
    return not any(status.running for status in member_statuses(tx, cluster_id))


def target_registration(database: Database) -> Reconciler:
    async def reconcile(id: str) -> Outcome:
        try:
            await database.transact(lambda tx: _register(tx, id))
        except AwsError as error:
            return Outcome(f"a target group to take its instances. {error.message}")
        return SETTLED

    return Reconciler("auto-scaling-targets", AutoScalingGroup, reconcile)


def _register(tx: Transaction, id: str) -> None:
    group = tx.get(AutoScalingGroup, id)
    if group is None or not group.target_group_ids:
        return
    nodes, joining, leaving = nodes_of(tx, group), [], []
    for instance in instances_of(tx, group):
        if tx.get(Departure, instance.id):
            # Its drain says when, since others may have to be healthy first.
            node = nodes.get(instance.id)
            if instance.desired == "terminated" or not (node and node.takes_traffic):
                leaving.append(instance.id)
        elif instance_state(tx, instance) == "running" and group.allows("AddToLoadBalancer"):
            joining.append(instance.id)
    for each in filter(None, (tx.get(TargetGroup, id) for id in group.target_group_ids)):
        if not each.deleting:
            deregister_targets(tx, each, [(id, each.port) for id in leaving])
            register_targets(tx, each, [(id, each.port) for id in joining])
