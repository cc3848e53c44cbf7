"""Any record's state in a word, and what it says is wrong."""

from collections.abc import Callable, Mapping
from typing import Any

from marram.api.eks.addons import addon_state
from marram.api.eks.nodegroup_shapes import state_of as nodegroup_state
from marram.cloud.ec2.instances import instance_state
from marram.cloud.ec2.nat_gateways import nat_state
from marram.cloud.ec2.volumes import volume_state
from marram.cloud.eks.clusters import cluster_state
from marram.cloud.eks.records import Cluster
from marram.cloud.eks.stopping import ClusterStop
from marram.cloud.eks.updates import Update, UpdateResult
from marram.cloud.elb.health import balancer_state
from marram.cloud.record import Record
from marram.cloud.transaction import Transaction

PROBLEM_FIELDS = ("problem", "problems", "issues", "fault", "errors", "drain_obstacle")


def _cluster_state(tx: Transaction, cluster: Cluster) -> str:
    """EKS has no word for a cluster that is stopped."""
    stop = None if cluster.deleting else tx.get(ClusterStop, cluster.id)
    return stop.phase.upper() if stop else cluster_state(tx, cluster)


def _update_state(tx: Transaction, update: Update) -> str:
    result = tx.get(UpdateResult, update.id)
    return result.status if result else "InProgress"


DERIVED: Mapping[str, Callable[[Transaction, Any], str]] = {
    "addon": lambda tx, addon: addon_state(tx, addon) if addon.managed else "self-managed",
    "cluster": _cluster_state,
    "instance": instance_state,
    "load-balancer": lambda tx, balancer: balancer_state(tx, balancer)[0],
    "natgateway": nat_state,
    "node": lambda tx, node: "Ready" if node.ready else "NotReady",
    "nodegroup": nodegroup_state,
    "update": _update_state,
    "volume": volume_state,
}
"""Only for kinds whose state is not simply their `state` or `phase`, or their KIND-status's."""


def state_of(tx: Transaction, record: Record) -> str | None:
    if derive := DERIVED.get(record.kind):
        return derive(tx, record)
    if record.deleting:
        return "deleting"
    state: str | None = getattr(record, "state", None) or getattr(record, "phase", None)
    return state or getattr(tx.by_key(f"{record.kind}-status/{record.id}"), "state", None)


def problems_of(record: Record) -> list[str]:
    values = [] if record.secret else [getattr(record, name, None) for name in PROBLEM_FIELDS]
    return [
        str(getattr(item, "message", item))
        for value in filter(None, values)
        for item in (value if isinstance(value, tuple) else (value,))
    ]
