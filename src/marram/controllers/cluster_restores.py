"""Takes a restore through its phases. Each step either waits, or moves on to the next."""

from collections.abc import Callable, Iterator
from datetime import timedelta

from marram.cloud.database import Database
from marram.cloud.ec2.instances import instance_state
from marram.cloud.ec2.volume_attachments import detach, volumes_of
from marram.cloud.ec2.volume_records import Volume
from marram.cloud.ec2.volumes import status_of
from marram.cloud.eks import addons
from marram.cloud.eks.access_config_map import AuthMap
from marram.cloud.eks.members import keep_only, members_of
from marram.cloud.eks.nodes import Node
from marram.cloud.eks.records import Cluster, Member
from marram.cloud.eks.restores import (
    ClusterRestore,
    RestoreStatus,
    require_restorable,
    restore_volumes,
)
from marram.cloud.eks.service_subnets import CLUSTER_TAG
from marram.cloud.eks.snapshots import ClusterSnapshot, saved_etcd, snapshots_of, take_snapshot
from marram.cloud.eks.stopped_parts import nodes_of, stop_cluster
from marram.cloud.eks.stopping import ClusterStop, IncompleteStart
from marram.cloud.hosts import host_label, is_lost
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.controllers.kube_clients import KubeClients
from marram.controllers.restored_objects import mend_objects
from marram.reconcile.queue import SETTLED, Outcome
from marram.wire.errors import AwsError

MENDING_PATIENCE = timedelta(minutes=5)
POLL_SECONDS = 0.5
CLAIM_TAG = "CSIVolumeName"


def restore_controller(database: Database, clients: KubeClients) -> Reconciler:
    async def reconcile(id: str) -> Outcome:
        seen = database.read().get(ClusterRestore, id)
        if seen is None or seen.ended or seen.deleting:
            return SETTLED
        unmended = await mend_objects(database, clients, seen)

        def advance(tx: Transaction) -> Outcome:
            cluster = tx.get(Cluster, seen.cluster_id)
            if cluster is None or cluster.deleting or tx.get(ClusterRestore, id) != seen:
                return SETTLED
            return _Pass(tx, cluster, seen, unmended).run()

        return await database.transact(advance)

    return Reconciler("cluster-restores", ClusterRestore, reconcile)


class _Pass:
    def __init__(
        self, tx: Transaction, cluster: Cluster, restore: ClusterRestore, unmended: str | None
    ) -> None:
        self._tx = tx
        self._cluster = cluster
        self._restore = restore
        self._unmended = unmended
        self._snapshot = tx.require(ClusterSnapshot, restore.snapshot_id)
        self._status = tx.get(RestoreStatus, restore.id) or RestoreStatus(id="", member_id="")
        self._stop = tx.get(ClusterStop, cluster.id)

    def run(self) -> Outcome:
        steps: dict[str, Callable[[], str | None]] = {
            "preparing": self._prepare,
            "stopping": self._stop_and_save,
            "replacing": self._replace,
            "mending": self._mend,
            "starting": self._start,
        }
        try:
            self._require_host()
            waiting_for = steps[self._restore.phase]() or ""
        except AwsError as refusal:
            waiting_for = ""
            self._give_up(refusal.message)
        self._change(waiting_for=waiting_for)
        return Outcome(waiting_for, POLL_SECONDS if self._restore.deadline else None)

    def _require_host(self) -> None:
        member = self._tx.get(Member, self._status.member_id)
        needed = self._restore.phase in ("preparing", "stopping", "replacing")
        if needed and member and is_lost(self._tx, member.host_id):
            raise self._refusal(f"Its host {host_label(self._tx, member.host_id)} was lost.")

    def _prepare(self) -> str | None:
        if self._status.state == "unpacking":
            return "its host to check and unpack the snapshot"
        if self._status.problem:
            raise self._refusal(self._status.problem)
        require_restorable(self._tx, self._cluster, self._snapshot)
        stop_cluster(self._tx, self._cluster)
        was_running = self._stop is None or self._stop.phase == "starting"
        self._change(phase="stopping", was_running=was_running)
        return None

    def _stop_and_save(self) -> str | None:
        tx, restore, stop = self._tx, self._restore, self._stop
        assert stop
        if stop.phase != "stopped":
            return stop.waiting_for or "the cluster to stop"
        copied = tuple(each.volume.id for each in self._snapshot.volumes or ())
        if restore.snapshot_first and restore.undo_snapshot_id is None:
            undo = take_snapshot(tx, self._cluster, "restore", with_volumes=bool(copied))
            self._change(undo_snapshot_id=tx.update(undo, extra_volume_ids=copied).id)
        for each in snapshots_of(tx, self._cluster.id):
            if each.state == "pending":
                return f"the snapshot {each.id} of the cluster as it is"
            if each.state == "failed" and each.id == restore.undo_snapshot_id:
                advice = "To go on without one, and lose what it holds now, pass --no-snapshot."
                raise self._refusal(
                    f"The snapshot that comes first failed. {each.problem} {advice}"
                )
        for volume in filter(None, (tx.get(Volume, id) for id in copied)):
            if volume.deleting:
                return f"the deletion of {volume.id} to end"
        require_restorable(tx, self._cluster, self._snapshot)
        if awake := [
            each.id for each in nodes_of(tx, stop) if instance_state(tx, each) != "stopped"
        ]:
            raise self._refusal(f"Its node {awake[0]} was started meanwhile.")
        self._commit(stop)
        return None

    def _commit(self, stop: ClusterStop) -> None:
        """Marram also forgets what it knew of the cluster's objects, and so looks at them anew."""
        tx, cluster = self._tx, self._cluster
        self._change(phase="replacing", notes=tuple(self._differences()))
        keep_only(tx, cluster, self._status.member_id)
        named = {
            *self._named_in(self._snapshot.id),
            *self._named_in(self._restore.undo_snapshot_id),
        }
        for instance_id in stop.instance_ids:
            for volume, attachment in volumes_of(tx, instance_id):
                if volume.id in named or CLAIM_TAG in volume.tags:
                    detach(tx, volume, attachment, force=True)
        restore_volumes(tx, self._restore, self._snapshot)
        for addon in tx.all(addons.Addon, cluster_id=cluster.id):
            tx.update(addons.status_of(tx, addon), applied=None)
        for mirror in (*tx.all(Node, cluster_id=cluster.id), tx.get(AuthMap, cluster.id)):
            if mirror:
                tx.delete(mirror)

    def _replace(self) -> str | None:
        assert self._stop
        if self._status.state != "replaced":
            return "its host to put the snapshot's etcd in place"
        unreplaced = self._unreplaced()
        for volume in unreplaced:
            if is_lost(self._tx, volume.host_id):
                host = host_label(self._tx, volume.host_id)
                raise self._refusal(f"The host {host} was lost, and has the volume {volume.id}.")
        if unreplaced:
            return f"its host to put the data of {unreplaced[0].id} in place"
        self._tx.update(self._stop, phase="starting", since=now(), nodes_held=True)
        self._change(phase="mending")
        return None

    def _unreplaced(self) -> list[Volume]:
        volumes = self._tx.all(Volume, restore_id=self._restore.id, deleting=False)
        return [each for each in volumes if status_of(self._tx, each).restore_id != each.restore_id]

    def _mend(self) -> str | None:
        assert self._stop
        if any(each.stopped for each in members_of(self._tx, self._cluster.id)):
            return self._stop.waiting_for or "the control plane to start"
        if waiting_for := self._patiently():
            return waiting_for
        self._tx.update(self._stop, nodes_held=False)
        if not self._restore.ended:
            self._change(phase="starting")
        return None

    def _start(self) -> str | None:
        if self._stop:
            return self._stop.waiting_for or "the nodes to start"
        if (waiting_for := self._patiently()) or self._restore.ended:
            return waiting_for
        incomplete = self._tx.get(IncompleteStart, self._cluster.id)
        notes = self._restore.notes + ((incomplete.problem,) if incomplete else ())
        self._change(phase="completed", notes=notes)
        return None

    def _patiently(self) -> str | None:
        """What is still to be mended, until the time for that is up and the restore fails."""
        deadline = self._restore.deadline or now() + MENDING_PATIENCE
        if self._unmended and now() < deadline:
            self._change(deadline=deadline)
            return self._unmended
        if self._unmended:
            problem = f"The snapshot is in place, but the restore gave up on {self._unmended}"
            self._change(phase="failed", problem=problem)
        self._change(deadline=None)
        return None

    def _give_up(self, cause: str) -> None:
        if self._stop and self._restore.phase == "stopping" and self._restore.was_running:
            self._tx.update(self._stop, phase="starting", since=now())
        # Hosts now discard what they unpacked, so a volume that was being made again has no data.
        for volume in self._unreplaced():
            unmade = status_of(self._tx, volume).state == "creating"
            self._tx.update(volume, restore_id=None, deleting=unmade)
        begun = self._restore.phase == "replacing"
        ending = "Restore it again." if begun else "The cluster's data is as it was."
        self._change(phase="failed", problem=f"{cause} {ending}")

    def _differences(self) -> Iterator[str]:
        tx, cluster, snapshot = self._tx, self._cluster, self._snapshot
        named, copied = self._named_in(snapshot.id), {s.volume.id for s in snapshot.volumes or ()}
        for id in sorted(set(named) - copied):
            fate = "keeps the data that it has now" if tx.get(Volume, id) else "no longer exists"
            yield f"The snapshot has no copy of {id}, which {fate}."
        for volume in tx.all(Volume, account=cluster.account, region=cluster.region):
            made_here = CLAIM_TAG in volume.tags and CLUSTER_TAG + cluster.name in volume.tags
            if made_here and volume.created > snapshot.created and volume.id not in named:
                yield f"{volume.id} is newer than the snapshot, and is kept with no claim."

    def _named_in(self, snapshot_id: str | None) -> tuple[str, ...]:
        etcd = saved_etcd(self._tx, snapshot_id) if snapshot_id else None
        return etcd.volume_ids if etcd else ()

    def _refusal(self, cause: str) -> AwsError:
        message = f"Cannot restore cluster {self._cluster.name} to {self._snapshot.id}. {cause}"
        return AwsError("InvalidRequestException", message)

    def _change(self, **changes: object) -> None:
        self._restore = self._tx.update(self._restore, **changes)
