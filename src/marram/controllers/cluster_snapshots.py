"""Completes a cluster's snapshots with its volumes, takes the scheduled ones and drops old ones."""

from datetime import timedelta

from marram.cloud.database import Database
from marram.cloud.ec2.volume_records import Snapshot, Volume
from marram.cloud.ec2.volumes import new_snapshot, snapshot_status
from marram.cloud.eks.records import Cluster
from marram.cloud.eks.restores import restore_under_way
from marram.cloud.eks.snapshots import (
    ClusterSnapshot,
    EtcdSnapshot,
    SavedEtcd,
    SavedVolume,
    fail_snapshot,
    snapshots_of,
    take_snapshot,
)
from marram.cloud.eks.stopping import is_stopped
from marram.cloud.eks.updates import updates_in_progress
from marram.cloud.installation import installation_of
from marram.cloud.reconciling import Reconciler, transacting
from marram.cloud.transaction import Transaction
from marram.controllers.dates import wait_until
from marram.controllers.kube_clients import is_serving
from marram.reconcile.queue import SETTLED, Outcome
from marram.wire.errors import AwsError

RETRY_AFTER = timedelta(minutes=5)
EXPIRING = ("schedule", "upgrade")
"""The others may hold the only copy of a volume's data, so only the user deletes them."""


def snapshot_controller(database: Database) -> Reconciler:
    return transacting(database, "cluster-snapshots", ClusterSnapshot, _complete)


def snapshot_schedule(database: Database) -> Reconciler:
    return transacting(database, "snapshot-schedule", Cluster, _schedule)


def _complete(tx: Transaction, id: str) -> Outcome:
    snapshot = tx.get(ClusterSnapshot, id)
    if snapshot is None or snapshot.deleting or snapshot.state != "pending":
        return SETTLED
    etcd = tx.get(EtcdSnapshot, id) or EtcdSnapshot(id=id, member_id="")
    if etcd.problem:
        return _fail(tx, snapshot, f"Its etcd could not be saved. {etcd.problem}")
    if etcd.saved is None:
        return Outcome("its host to save etcd")
    if snapshot.volumes is None:
        try:
            snapshot = tx.update(snapshot, volumes=_copy_volumes(tx, snapshot, etcd.saved))
        except AwsError as refusal:
            return _fail(tx, snapshot, refusal.message)
    for saved in snapshot.volumes or ():
        status = snapshot_status(tx, tx.require(Snapshot, saved.snapshot_id))
        if status.state == "error":
            return _fail(tx, snapshot, f"{saved.volume.id} could not be copied. {status.problem}")
        if status.state == "pending":
            return Outcome(f"the copy of {saved.volume.id}")
    tx.update(snapshot, state="completed")
    return SETTLED


def _copy_volumes(
    tx: Transaction, snapshot: ClusterSnapshot, etcd: SavedEtcd
) -> tuple[SavedVolume, ...]:
    saved = []
    for id in sorted(
        {*etcd.volume_ids, *snapshot.extra_volume_ids} if snapshot.with_volumes else ()
    ):
        volume = tx.get(Volume, id)
        # A PersistentVolume can name anything.
        ours = volume and (volume.account, volume.region) == (snapshot.account, snapshot.region)
        if volume and ours and not volume.deleting:
            copy = new_snapshot(tx, volume, f"Part of the cluster snapshot {snapshot.id}", {})
            saved.append(SavedVolume(volume, tx.update(copy, owner=snapshot.key).id))
    return tuple(saved)


def _fail(tx: Transaction, snapshot: ClusterSnapshot, cause: str) -> Outcome:
    fail_snapshot(tx, snapshot, cause)
    return SETTLED


def _schedule(tx: Transaction, id: str) -> Outcome:
    if not is_serving(tx, id) or is_stopped(tx, id) or restore_under_way(tx, id):
        return SETTLED
    cluster, installation = tx.require(Cluster, id), installation_of(tx)
    # In an upgrade, nobody can say which version wrote what.
    if updates_in_progress(tx, cluster):
        return SETTLED
    snapshots = snapshots_of(tx, id)
    for reason in EXPIRING:
        _expire(tx, [s for s in snapshots if s.reason == reason], installation.snapshots_kept)
    last = next((each for each in reversed(snapshots) if each.reason == "schedule"), None)
    if not installation.snapshot_hours or (last and last.state == "pending"):
        return SETTLED
    interval, waiting_for = timedelta(hours=installation.snapshot_hours), ""
    if last and last.state == "failed":
        interval = min(interval, RETRY_AFTER)
        waiting_for = f"another try at its scheduled snapshot. {last.problem}"
    if wait := wait_until((last or cluster).created + interval, waiting_for):
        return wait
    take_snapshot(tx, cluster, "schedule")
    return SETTLED


def _expire(tx: Transaction, snapshots: list[ClusterSnapshot], kept: int) -> None:
    """A failure pushes out no good snapshot, and is itself kept while it is the latest."""
    completed = [each for each in snapshots if each.state == "completed"]
    failed = [each for each in snapshots[:-1] if each.state == "failed"]
    for snapshot in (*completed[:-kept], *failed):
        tx.update(snapshot, deleting=True)
