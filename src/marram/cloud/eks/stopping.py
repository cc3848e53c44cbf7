"""A stopped cluster: it keeps its addresses and its data, runs nothing and reserves nothing."""

from datetime import datetime
from typing import Literal

import msgspec

from marram.cloud.eks.records import Cluster
from marram.cloud.record import Record, now
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

Phase = Literal["stopping", "stopped", "starting"]


class ClusterStop(Record, frozen=True, kw_only=True):
    """Under the cluster's id, from when it is told to stop until it and its nodes are back."""

    kind = "cluster-stop"

    phase: Phase = "stopping"
    since: datetime = msgspec.field(default_factory=now)
    """When the phase began."""
    instance_ids: tuple[str, ...] = ()
    """The nodes that were stopped with it, and so start with it."""
    balancer_ids: tuple[str, ...] = ()
    waiting_for: str = ""


def is_stopped(tx: Transaction, cluster_id: str) -> bool:
    """Also while it is stopping, being restored, or starting again."""
    return tx.get(ClusterStop, cluster_id) is not None


def is_stopped_with_cluster(tx: Transaction, instance_id: str) -> bool:
    """Such an instance keeps its public address, and its place in its group."""
    return tx.find(ClusterStop, instance_ids=instance_id) is not None


def require_running(tx: Transaction, cluster: Cluster) -> None:
    """For whatever would change the cluster or what runs in it."""
    if stop := tx.get(ClusterStop, cluster.id):
        advice = f"Run `marram cluster start {cluster.name}` first."
        message = f"Cannot update cluster {cluster.name} while it is {stop.phase}. {advice}"
        raise AwsError("ResourceInUseException", message)
