"""Frees what an instance holds once its machine has stopped or gone, and later forgets it."""

from datetime import timedelta

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.ec2.instances import instance_state
from marram.cloud.ec2.interfaces import delete_interface
from marram.cloud.ec2.public_addresses import release_public_addresses
from marram.cloud.ec2.records import Instance, Machine, NetworkInterface, console_blob
from marram.cloud.ec2.volume_attachments import release_volumes
from marram.cloud.eks.stopping import is_stopped_with_cluster
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.controllers.dates import wait_until
from marram.reconcile.queue import SETTLED, Outcome

LISTED_AFTER_TERMINATION = timedelta(hours=1)


def instance_controller(database: Database, blobs: Blobs) -> Reconciler:
    return Reconciler(
        "instances",
        Instance,
        lambda id: database.transact(lambda tx: _reconcile(tx, blobs, id)),
        minds_tags=False,
    )


def _reconcile(tx: Transaction, blobs: Blobs, id: str) -> Outcome:
    instance = tx.get(Instance, id)
    if instance is None:
        return SETTLED
    if instance.terminated:
        if wait := wait_until(instance.terminated + LISTED_AFTER_TERMINATION):
            return wait
        # The console goes first, so that a crash cannot leave it without a record.
        blobs.delete(console_blob(id))
        tx.delete(instance)
    elif instance.desired == "terminated":
        if tx.get(Machine, id):
            return Outcome("its host to remove the machine")
        _finish_termination(tx, instance)
    elif instance_state(tx, instance) == "stopped" and not is_stopped_with_cluster(tx, id):
        release_public_addresses(tx, instance)
    return SETTLED


def _finish_termination(tx: Transaction, instance: Instance) -> None:
    release_public_addresses(tx, instance)
    release_volumes(tx, instance)
    interface = tx.require(NetworkInterface, instance.interface_id)
    if interface.owner == instance.key:
        delete_interface(tx, interface)
    else:
        tx.update(interface, attached_to=None)
    tx.update(instance, terminated=now())
