"""`marram cluster stop`, `start`, `snapshot` and `restore`. Each asks, and the command waits."""

from typing import Any

import msgspec

from marram.cloud.ec2.volume_records import SnapshotStatus
from marram.cloud.eks.records import Cluster
from marram.cloud.eks.restores import (
    ClusterRestore,
    begin_restore,
    require_no_restore,
    restore_under_way,
)
from marram.cloud.eks.snapshots import ClusterSnapshot, saved_etcd, snapshots_of, take_snapshot
from marram.cloud.eks.stopped_parts import busy, require_active, start_cluster, stop_cluster
from marram.cloud.eks.stopping import ClusterStop, IncompleteStart
from marram.cloud.eks.updates import updates_in_progress
from marram.cloud.installation import installation_of
from marram.cloud.transaction import Transaction
from marram.web.admin.actions import AdminContext, action
from marram.wire.errors import AwsError, shown


class Named(msgspec.Struct):
    cluster: str
    region: str

    def found(self, tx: Transaction) -> Cluster:
        account = installation_of(tx).account
        cluster = tx.find(Cluster, name=self.cluster, account=account, region=self.region)
        if cluster is None:
            message = f"There is no cluster {shown(self.cluster)} in {shown(self.region)}."
            raise AwsError("ResourceNotFoundException", message, 404)
        return cluster


class NewSnapshot(Named):
    volumes: bool = True


class OneSnapshot(Named):
    snapshot: str

    def chosen(self, tx: Transaction) -> ClusterSnapshot:
        for snapshot in snapshots_of(tx, self.found(tx).id):
            if snapshot.id == self.snapshot:
                return snapshot
        message = f"Cluster {self.cluster} has no snapshot {shown(self.snapshot)}."
        raise AwsError("ResourceNotFoundException", message, 404)


class NewRestore(OneSnapshot):
    snapshot_first: bool = True


@action("StopCluster", Named)
async def stop(context: AdminContext, asked: Named) -> None:
    def change(tx: Transaction) -> None:
        require_no_restore(tx, asked.found(tx), "stop")
        stop_cluster(tx, asked.found(tx))

    await context.database.transact(change)


@action("StartCluster", Named)
async def start(context: AdminContext, asked: Named) -> None:
    def change(tx: Transaction) -> None:
        require_active(tx, cluster := asked.found(tx), "start")
        require_no_restore(tx, cluster, "start")
        start_cluster(tx, cluster)

    await context.database.transact(change)


@action("DescribeClusterStop", Named)
async def describe_stop(context: AdminContext, asked: Named) -> dict[str, str]:
    tx = context.database.read()
    return stop_shape(tx, asked.found(tx).id)


def stop_shape(tx: Transaction, cluster_id: str) -> dict[str, str]:
    if stop := tx.get(ClusterStop, cluster_id):
        return {"phase": stop.phase, "waiting_for": stop.waiting_for}
    failure = tx.get(IncompleteStart, cluster_id)
    return {"phase": "running", "waiting_for": "", "problem": failure.problem if failure else ""}


@action("CreateClusterSnapshot", NewSnapshot)
async def create_snapshot(context: AdminContext, asked: NewSnapshot) -> str:
    def change(tx: Transaction) -> str:
        verb = "take a snapshot of"
        require_active(tx, cluster := asked.found(tx), verb)
        require_no_restore(tx, cluster, verb)
        if updates_in_progress(tx, cluster):
            raise busy(verb, cluster, "it is UPDATING")
        return take_snapshot(tx, cluster, "request", with_volumes=asked.volumes).id

    return await context.database.transact(change)


@action("ListClusterSnapshots", Named)
async def list_snapshots(context: AdminContext, asked: Named) -> list[dict[str, Any]]:
    tx = context.database.read()
    return [_shape(tx, each) for each in snapshots_of(tx, asked.found(tx).id)]


@action("DeleteClusterSnapshot", OneSnapshot)
async def delete_snapshot(context: AdminContext, asked: OneSnapshot) -> None:
    def change(tx: Transaction) -> None:
        snapshot = asked.chosen(tx)
        restore = restore_under_way(tx, snapshot.cluster_id)
        needed = restore and snapshot.id in (restore.snapshot_id, restore.undo_snapshot_id)
        if needed or snapshot.state == "pending":
            cause = "a restore needs it" if needed else "it is being taken"
            raise busy(f"delete {snapshot.id} of", asked.found(tx), cause)
        tx.update(snapshot, deleting=True)

    await context.database.transact(change)


@action("RestoreCluster", NewRestore)
async def restore(context: AdminContext, asked: NewRestore) -> None:
    await context.database.transact(
        lambda tx: begin_restore(
            tx, asked.found(tx), asked.chosen(tx), snapshot_first=asked.snapshot_first
        )
    )


@action("DescribeClusterRestore", Named)
async def describe_restore(context: AdminContext, asked: Named) -> dict[str, Any]:
    """The latest."""
    tx = context.database.read()
    restore = tx.find(ClusterRestore, cluster_id=asked.found(tx).id, deleting=False)
    if restore is None:
        raise AwsError("ResourceNotFoundException", f"Cluster {asked.cluster} has no restore.", 404)
    shown_fields = ("snapshot_id", "undo_snapshot_id", "phase", "waiting_for", "problem", "notes")
    return {name: getattr(restore, name) for name in shown_fields}


def _shape(tx: Transaction, snapshot: ClusterSnapshot) -> dict[str, Any]:
    volumes = snapshot.volumes or ()
    parts = [saved_etcd(tx, snapshot.id), *(tx.get(SnapshotStatus, v.snapshot_id) for v in volumes)]
    return {
        "id": snapshot.id,
        "created": snapshot.created,
        "state": snapshot.state,
        "reason": snapshot.reason,
        "version": snapshot.version,
        "volumes": [each.volume.id for each in volumes] if snapshot.with_volumes else None,
        "stored_bytes": sum(part.stored_bytes or 0 for part in parts if part),
        "problem": snapshot.problem,
    }
