"""Snapshots of a cluster: its etcd, and perhaps the volumes that its PersistentVolumes name."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from marram.cloud.ec2.volume_records import Snapshot, Volume
from marram.cloud.eks.endpoints import serves
from marram.cloud.eks.records import Cluster, Member
from marram.cloud.eks.stopping import ClusterStop
from marram.cloud.hosts import is_lost, is_up
from marram.cloud.record import Record, new_id
from marram.cloud.transaction import Transaction

Reason = Literal["request", "schedule", "upgrade", "restore"]
State = Literal["pending", "completed", "failed"]


class SavedVolume(msgspec.Struct, frozen=True):
    volume: Volume
    """As it was, so that it can be made again."""
    snapshot_id: str


class ClusterSnapshot(Record, frozen=True, kw_only=True):
    """Owned by its cluster, whose keys it needs. It owns its volumes' EBS snapshots."""

    kind = "cluster-snapshot"

    cluster_id: str
    host_id: str
    reason: Reason
    version: str
    secrets_encrypted: bool = False
    with_volumes: bool = False
    extra_volume_ids: tuple[str, ...] = ()
    """To be copied even if no PersistentVolume names them."""
    volumes: tuple[SavedVolume, ...] | None = None
    """None until its etcd is saved."""
    state: State = "pending"
    problem: str | None = None


class SavedEtcd(msgspec.Struct, frozen=True, kw_only=True):
    revision: int
    stored_bytes: int
    digest: str
    volume_ids: tuple[str, ...]
    """Those that its PersistentVolumes name."""
    in_bucket: bool = False


class EtcdSnapshot(Record, frozen=True, kw_only=True):
    """Under a cluster snapshot's id, from before its file is made until it is gone. The host's."""

    kind = "etcd-snapshot"

    member_id: str
    saved: SavedEtcd | None = None
    problem: str | None = None

    def uses(self) -> Iterable[str]:
        return [ClusterSnapshot.key_of(self.id)]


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
            host_id=member_of(tx, cluster.id).host_id,
            reason=reason,
            version=cluster.version,
            secrets_encrypted=cluster.encryption is not None,
            with_volumes=with_volumes,
        )
    )


def fail_snapshot(tx: Transaction, snapshot: ClusterSnapshot, cause: str) -> None:
    """For one that is pending. The copies of its volumes go."""
    tx.update(snapshot, state="failed", problem=cause, volumes=())
    for copy in tx.all(Snapshot, owner=snapshot.key):
        tx.update(copy, deleting=True)


def member_of(tx: Transaction, cluster_id: str, host_id: str | None = None) -> Member:
    """The one whose etcd is saved and restored: on that host, if it has one."""
    stop = tx.get(ClusterStop, cluster_id)

    def fitness(member: Member) -> tuple[bool, ...]:
        return (
            not member.deleting and member.stage != "leaving",
            member.host_id == host_id,
            not is_lost(tx, member.host_id),
            member.votes,
            is_up(tx, member.host_id),
            bool(stop and stop.last_member_id == member.id),
            serves(tx, member),
        )

    members = tx.all(Member, cluster_id=cluster_id)
    return max(members, key=fitness) if members[1:] else members[0]


def snapshots_of(tx: Transaction, cluster_id: str) -> list[ClusterSnapshot]:
    """Oldest first."""
    return [each for each in tx.all(ClusterSnapshot, cluster_id=cluster_id) if not each.deleting]


def saved_etcd(tx: Transaction, snapshot_id: str) -> SavedEtcd | None:
    etcd = tx.get(EtcdSnapshot, snapshot_id)
    return etcd.saved if etcd else None
