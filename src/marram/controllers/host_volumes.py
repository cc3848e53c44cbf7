"""Speaks for the volumes of a host that is not up. That host fences by itself when it returns."""

from marram.cloud.database import Database
from marram.cloud.ec2.volume_links import (
    VolumeExport,
    VolumeMove,
    connection_of,
    remote_host,
)
from marram.cloud.ec2.volume_placement import host_for_volume
from marram.cloud.ec2.volume_records import Volume, VolumeStatus
from marram.cloud.ec2.volumes import status_of
from marram.cloud.hosts import host_label, host_state, is_lost, is_removed, is_up
from marram.cloud.reconciling import Reconciler, transacting
from marram.cloud.transaction import Transaction
from marram.reconcile.queue import SETTLED, Outcome

REMOVED = "Its host was removed, and its data with it."


def stranded_volumes(database: Database) -> Reconciler:
    return transacting(database, "stranded-volumes", Volume, _rescue)


def _rescue(tx: Transaction, id: str) -> Outcome:
    if (volume := tx.get(Volume, id)) is None:
        return SETTLED
    if (move := tx.get(VolumeMove, id)) and is_removed(tx, move.host_id):
        tx.delete(move)
    if is_up(tx, volume.host_id):
        return SETTLED
    if _has_left(tx, volume):
        volume = tx.update(volume, attachment=None)
    unmade = not (volume.deleting or volume.restore_id or tx.get(VolumeStatus, id))
    if unmade and is_lost(tx, volume.host_id) and (other := host_for_volume(tx, volume.zone)):
        tx.update(volume, host_id=other)
    elif is_removed(tx, volume.host_id):
        _write_off(tx, volume)
    else:
        name, state = host_label(tx, volume.host_id), host_state(tx, volume.host_id)
        return Outcome(f"its host, {name}, which is {state}")
    return SETTLED


def _has_left(tx: Transaction, volume: Volume) -> bool:
    """Whether a detachment is as far as it can get without the data's host."""
    if volume.attachment is None or volume.attachment.desired == "attached":
        return False
    remote, connection = remote_host(tx, volume), connection_of(tx, volume)
    if is_lost(tx, remote or volume.host_id):
        return True
    return remote is not None and (connection is None or connection.attachment == "detached")


def _write_off(tx: Transaction, volume: Volume) -> None:
    if export := tx.get(VolumeExport, volume.id):
        tx.delete(export)
    if volume.attachment and (connection := connection_of(tx, volume)):
        # Its instance's host takes the device away when it sees the error.
        tx.delete(connection)
    status = status_of(tx, volume)
    if volume.deleting:
        tx.delete(status)
        return
    status = tx.update(status, state="error", problem=REMOVED)
    if volume.modification and volume.modification.number != status.modification:
        tx.update(status, modification=volume.modification.number, modification_failure=REMOVED)
