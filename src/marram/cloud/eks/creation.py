"""The timeline of a cluster's creation, from the times that its controllers noted."""

from collections.abc import Iterator
from datetime import datetime, timedelta

import msgspec

from marram.cloud.autoscaling.records import AutoScalingGroup
from marram.cloud.ec2.records import Instance
from marram.cloud.eks.addons import Addon, status_of
from marram.cloud.eks.nodegroups import Nodegroup, nodegroup_status
from marram.cloud.eks.nodes import Node
from marram.cloud.eks.records import Cluster, cluster_status
from marram.cloud.record import now
from marram.cloud.transaction import Transaction

LONGEST_PAUSE = timedelta(minutes=1)
"""What is asked for later than this after all the rest has ended is no part of the creation."""
MAX_NODES = 8
"""Of one group."""


class Step(msgspec.Struct, frozen=True):
    kind: str
    name: str
    began: datetime
    ended: datetime | None
    failed: bool = False
    answered: datetime | None = None
    """When an API server first did, or a node's kubelet registered."""
    parts: tuple["Step", ...] = ()


def creation_of(tx: Transaction, cluster: Cluster) -> list[Step]:
    """Empty for a cluster that was made before these times were kept."""
    status = cluster_status(tx, cluster)
    if status.state != "CREATING" and not status.creation_ended:
        return []
    ended, failed = status.creation_ended, status.state == "FAILED"
    steps = [Step("cluster", cluster.name, cluster.created, ended, failed, status.first_served)]
    for step in sorted([*_groups(tx, cluster), *_addons(tx, cluster)], key=lambda s: s.began):
        if step.began <= max(each.ended or now() for each in steps) + LONGEST_PAUSE:
            steps.append(step)
    return steps


def _groups(tx: Transaction, cluster: Cluster) -> Iterator[Step]:
    for group in tx.all(Nodegroup, cluster_id=cluster.id, deleting=False):
        status = nodegroup_status(tx, group)
        ended, failed = status.creation_ended, status.state == "CREATE_FAILED"
        nodes = tuple(_nodes(tx, AutoScalingGroup.key_of(group.id), ended, failed))[:MAX_NODES]
        yield Step("nodegroup", group.name, group.created, ended, failed, parts=nodes)


def _nodes(
    tx: Transaction, group_key: str, group_ended: datetime | None, failed: bool
) -> Iterator[Step]:
    """Those that the group began with, and still has."""
    nodes = {node.instance_id: node for node in tx.all(Node, group_key=group_key)}
    until = group_ended or now()
    for instance in tx.all(Instance, group_key=group_key, terminated=None):
        node = nodes.get(instance.id)
        joined, ready = (node.created, node.first_ready) if node else (None, None)
        if (ready or instance.created) <= until and (ready or failed or not group_ended):
            ended = ready or group_ended
            yield Step(
                "instance", instance.id, instance.created, ended, failed and not ready, joined
            )


def _addons(tx: Transaction, cluster: Cluster) -> Iterator[Step]:
    for addon in tx.all(Addon, cluster_id=cluster.id, managed=True, leaving=False):
        status = status_of(tx, addon)
        # One that was deleted and made again may still have the earlier one's time.
        is_own = status.creation_ended and status.creation_ended > addon.created
        ended = status.creation_ended if is_own else None
        yield Step("addon", addon.name, addon.created, ended, status.state == "CREATE_FAILED")
