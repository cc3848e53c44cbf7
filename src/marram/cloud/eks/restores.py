"""Takes a cluster back to one of its snapshots.

All that can fail comes first: the snapshot is checked and unpacked beside the running cluster,
which is then stopped and gets a snapshot of its own. From `replacing` on, files are only renamed.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

import msgspec

from marram.cloud.ec2.records import Instance
from marram.cloud.ec2.volume_records import Volume
from marram.cloud.eks.kubernetes_apis import number_of
from marram.cloud.eks.members import add_member
from marram.cloud.eks.nodes import Node
from marram.cloud.eks.records import Cluster, Member
from marram.cloud.eks.snapshots import ClusterSnapshot, member_of
from marram.cloud.eks.stopped_parts import busy, require_settled, require_startable
from marram.cloud.eks.stopping import ClusterStop
from marram.cloud.hosts import host_label, is_lost, is_up
from marram.cloud.placement import NoCapacity, hosts_for, place_member
from marram.cloud.record import Record, new_id
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

REVISIONS_APART = 10**12
"""A cluster's Nth restore sets etcd's revision to N times this, so that none is used twice."""

Phase = Literal["preparing", "stopping", "replacing", "mending", "starting", "completed", "failed"]


class ClusterRestore(Record, frozen=True, kw_only=True):
    """Owned by its cluster, which keeps the latest."""

    kind = "cluster-restore"

    cluster_id: str
    snapshot_id: str
    number: int
    snapshot_first: bool = True
    undo_snapshot_id: str | None = None
    """The cluster as it was just before."""
    was_running: bool = True
    phase: Phase = "preparing"
    deadline: datetime | None = None
    """When it stops trying to put the restored cluster right."""
    waiting_for: str = ""
    problem: str | None = None
    notes: tuple[str, ...] = ()
    """What differs from the snapshot all the same."""

    @property
    def ended(self) -> bool:
        return self.phase in ("completed", "failed")

    def uses(self) -> Iterable[str]:
        return () if self.ended else [ClusterSnapshot.key_of(self.snapshot_id)]


class RestoreStatus(Record, frozen=True, kw_only=True):
    """Under the restore's id, from before its files are made until they are gone. The host's."""

    kind = "cluster-restore-status"

    member_id: str
    state: Literal["unpacking", "unpacked", "refused", "replaced"] = "unpacking"
    problem: str | None = None
    host_id: str | None = None
    """The member's."""
    volume_hosts: dict[str, str] = {}
    """Where the data of each of the snapshot's volumes is unpacked."""

    def uses(self) -> Iterable[str]:
        return [ClusterRestore.key_of(self.id)]


class UnpackedVolumes(Record, frozen=True, kw_only=True):
    """Another host than the member's has done its share of a restore, which owns this."""

    kind = "cluster-restore-volumes"

    problem: str | None = None

    @staticmethod
    def id_for(restore_id: str, host_id: str) -> str:
        return f"{restore_id}/{host_id}"


def begin_restore(
    tx: Transaction, cluster: Cluster, snapshot: ClusterSnapshot, *, snapshot_first: bool = True
) -> ClusterRestore:
    require_no_restore(tx, cluster, "restore")
    require_restorable(tx, cluster, snapshot)
    _provide_member(tx, cluster)
    earlier = tx.all(ClusterRestore, cluster_id=cluster.id)
    for each in earlier:
        tx.update(each, deleting=True)
    return tx.put(
        ClusterRestore(
            id=new_id("restore"),
            account=cluster.account,
            region=cluster.region,
            owner=cluster.key,
            cluster_id=cluster.id,
            snapshot_id=snapshot.id,
            number=max((each.number for each in earlier), default=0) + 1,
            snapshot_first=snapshot_first,
        )
    )


def restore_under_way(tx: Transaction, cluster_id: str) -> ClusterRestore | None:
    restores = tx.all(ClusterRestore, cluster_id=cluster_id)
    return next((each for each in restores if not each.ended), None)


def require_no_restore(tx: Transaction, cluster: Cluster, verb: str) -> None:
    if restore := restore_under_way(tx, cluster.id):
        raise busy(verb, cluster, f"it is being restored to {restore.snapshot_id}")


def require_restorable(tx: Transaction, cluster: Cluster, snapshot: ClusterSnapshot) -> None:
    require_settled(tx, cluster, "restore")
    cause = _unfit(cluster, snapshot) or _volume_elsewhere(tx, cluster, snapshot)
    if cause := cause or _unpacked_out_of_reach(tx, cluster):
        message = f"Cannot restore cluster {cluster.name} to {snapshot.id}. {cause}"
        raise AwsError("InvalidRequestException", message)
    require_startable(tx, cluster, "restore")


def restore_volumes(tx: Transaction, restore: ClusterRestore, snapshot: ClusterSnapshot) -> None:
    """Each keeps its id, which its PersistentVolume names, even if it has been deleted since."""
    hosts = tx.require(RestoreStatus, restore.id).volume_hosts
    for saved in snapshot.volumes or ():
        again = msgspec.structs.replace(saved.volume, attachment=None, modification=None, epoch=0)
        again = msgspec.structs.replace(again, host_id=hosts.get(again.id, again.host_id))
        tx.update(tx.get(Volume, again.id) or again, restore_id=restore.id)


def _provide_member(tx: Transaction, cluster: Cluster) -> None:
    """A new one takes the snapshot, if all that the cluster had were lost with their hosts."""
    member = member_of(tx, cluster.id)
    if is_lost(tx, member.host_id):
        try:
            add_member(tx, cluster, place_member(tx))
        except NoCapacity as lack:
            message = f"Cannot restore cluster {cluster.name}, which needs a new member. {lack}"
            raise AwsError("ResourceLimitExceededException", message) from None


def host_for_restored(tx: Transaction, saved: Volume) -> str:
    """The host that has the volume, or that will when it is made again."""
    if volume := tx.get(Volume, saved.id):
        return volume.host_id
    hosts = [host.id for host in hosts_for(tx, saved.zone)]
    return saved.host_id if saved.host_id in hosts or not hosts else hosts[0]


def _unpacked_out_of_reach(tx: Transaction, cluster: Cluster) -> str | None:
    restore = restore_under_way(tx, cluster.id)
    if restore is None or (status := tx.get(RestoreStatus, restore.id)) is None:
        return None
    for host_id in filter(None, (status.host_id, *status.volume_hosts.values())):
        if not is_up(tx, host_id):
            return f"The host {host_label(tx, host_id)} is down."
    member = tx.get(Member, status.member_id)
    if member is None or member.deleting:
        return "A member of its control plane was replaced meanwhile. Try again."
    for id, host_id in status.volume_hosts.items():
        if (volume := tx.get(Volume, id)) and volume.host_id != host_id:
            return f"Its volume {id} moved to another host meanwhile. Try again."
    return None


def _unfit(cluster: Cluster, snapshot: ClusterSnapshot) -> str | None:
    if snapshot.state != "completed":
        return f"The snapshot is {snapshot.state}. {snapshot.problem or ''}".strip()
    # An API server reads what the one before it stored, as in an upgrade.
    if number_of(cluster.version) - number_of(snapshot.version) not in (0, 1):
        return (
            f"The snapshot is of Kubernetes {snapshot.version}, and the cluster has "
            f"{cluster.version}. It takes snapshots of its own version, and of the one before."
        )
    return None


def _volume_elsewhere(tx: Transaction, cluster: Cluster, snapshot: ClusterSnapshot) -> str | None:
    stop = tx.get(ClusterStop, cluster.id)
    own = {node.instance_id for node in tx.all(Node, cluster_id=cluster.id)}
    for saved in snapshot.volumes or ():
        volume = tx.get(Volume, saved.volume.id)
        instance = tx.get(Instance, volume.instance_id) if volume and volume.instance_id else None
        if instance and instance.id not in (*own, *(stop.instance_ids if stop else ())):
            return (
                f"Its volume {saved.volume.id} is attached to {instance.id}, which is not one of "
                "the cluster's nodes. Detach it first."
            )
    return None
