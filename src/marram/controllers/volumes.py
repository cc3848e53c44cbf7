"""Ends an attachment once the volume's host has let go of it."""

from marram.cloud.database import Database
from marram.cloud.ec2.volume_records import Volume
from marram.cloud.ec2.volumes import status_of
from marram.cloud.reconciling import Reconciler, transacting
from marram.cloud.transaction import Transaction
from marram.reconcile.queue import SETTLED, Outcome


def volume_reconcilers(database: Database) -> list[Reconciler]:
    return [transacting(database, "attachments", Volume, _end)]


def _end(tx: Transaction, id: str) -> Outcome:
    volume = tx.get(Volume, id)
    if volume and volume.attachment:
        status = status_of(tx, volume)
        if (status.epoch, status.attachment) == (volume.attachment.epoch, "detached"):
            tx.update(volume, attachment=None)
    return SETTLED
