"""Snapshots of a cluster: its etcd, and perhaps the volumes that its PersistentVolumes name."""

from typing import Literal

from marram.cloud.eks.records import Cluster, Member
from marram.cloud.record import Record, new_id
from marram.cloud.transaction import Transaction

Reason = Literal["request", "schedule", "upgrade", "restore"]
State = Literal["pending", "completed", "failed"]


class ClusterSnapshot(Record, frozen=True, kw_only=True):
    """Owned by its cluster, whose keys it needs. It owns its volumes' EBS snapshots."""

    kind = "cluster-snapshot"

    cluster_id: str
    host_id: str
    reason: Reason
    version: str
    with_volumes: bool = False
    state: State = "pending"
    problem: str | None = None


def take_snapshot(
    tx: Transaction, cluster: Cluster, reason: Reason, *, with_volumes: bool = False
) -> ClusterSnapshot:
    """Asks for one. It ends `completed`, which means verified, or `failed` with its `problem`."""
    return tx.put(
        ClusterSnapshot(
            id=new_id("csnap"),
            account=cluster.account,
            region=cluster.region,
            owner=cluster.key,
            cluster_id=cluster.id,
            host_id=tx.all(Member, cluster_id=cluster.id)[0].host_id,
            reason=reason,
            version=cluster.version,
            with_volumes=with_volumes,
        )
    )
