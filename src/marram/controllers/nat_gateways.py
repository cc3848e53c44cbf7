"""Frees what a NAT gateway holds once no router has it, and later forgets it."""

from datetime import timedelta

from marram.cloud.database import Database
from marram.cloud.ec2.interfaces import delete_interface
from marram.cloud.ec2.records import (
    InternetGateway,
    NatGateway,
    NatGatewayStatus,
    NetworkInterface,
)
from marram.cloud.reconciling import Reconciler, transacting
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.controllers.dates import wait_until
from marram.reconcile.queue import SETTLED, Outcome

LISTED_AFTER_DELETION = timedelta(hours=1)
PATIENCE = timedelta(minutes=1)
"""Terraform may attach the internet gateway a moment after it asks for the NAT gateway."""


def nat_reconcilers(database: Database) -> list[Reconciler]:
    return [transacting(database, "NAT gateways", NatGateway, _reconcile)]


def _reconcile(tx: Transaction, id: str) -> Outcome:
    gateway = tx.get(NatGateway, id)
    if gateway is None:
        return SETTLED
    if gateway.deleted:
        if wait := wait_until(gateway.deleted + LISTED_AFTER_DELETION):
            return wait
        tx.delete(gateway)
    elif gateway.desired == "deleted":
        if tx.get(NatGatewayStatus, id):
            return Outcome("its host to take it out of the router")
        _finish_deletion(tx, gateway)
    elif tx.find(InternetGateway, vpc_id=gateway.vpc_id) is None:
        awaited = f"an internet gateway to be attached to {gateway.vpc_id}"
        if wait := wait_until(gateway.created + PATIENCE, awaited):
            return wait
        tx.update(gateway, desired="deleted", lacked_internet_gateway=True)
    return SETTLED


def _finish_deletion(tx: Transaction, gateway: NatGateway) -> None:
    """All at once, so that whoever sees `deleted` can release the address and delete the subnet."""
    delete_interface(tx, tx.require(NetworkInterface, gateway.interface_id))
    tx.update(gateway, deleted=now(), host_id=None)
