"""Deletes records in dependency order: what a record owns, then the record once it is unused."""

from marram.cloud.database import Database
from marram.cloud.ec2.records import PublicAddress
from marram.cloud.eks.leftovers import adopt_balancers
from marram.cloud.eks.records import Cluster
from marram.cloud.reconciling import Reconciler, transacting
from marram.cloud.record import Record
from marram.cloud.transaction import Transaction
from marram.reconcile.queue import SETTLED, Outcome

NAMED_BLOCKERS = 8


def collector(database: Database) -> Reconciler:
    return transacting(database, "collector", None, _collect, minds_tags=False)


def _collect(tx: Transaction, key: str) -> Outcome:
    record = tx.by_key(key)
    if record is None:
        return SETTLED
    if not record.deleting:
        # None, if the owner is gone.
        if record.owner is None or tx.field_of(record.owner, "deleting") is False:
            return SETTLED
        if _goes_with_owner(tx, record):
            return SETTLED
        record = tx.update(record, deleting=True)
    if isinstance(record, Cluster) and not _blockers(tx, record):
        # The reconciler that adopts may be behind, and would find no cluster to adopt for.
        adopt_balancers(tx, record)
    if blockers := _blockers(tx, record):
        names = ", ".join(blocker.key for blocker in blockers[:NAMED_BLOCKERS])
        more = " and more" if blockers[NAMED_BLOCKERS:] else ""
        return Outcome(f"the removal of {names}{more}")
    for each in (*tx.dependants(record), record):
        tx.delete(each)
    return SETTLED


def _blockers(tx: Transaction, record: Record) -> list[Record]:
    return [each for each in tx.dependants(record) if not _goes_with_owner(tx, each)]


def _goes_with_owner(tx: Transaction, record: Record) -> bool:
    """A cluster's name leads to its address for as long as it exists, so no other may have that."""
    if isinstance(record, PublicAddress) and record.owner:
        return bool(tx.field_of(record.owner, "public_address") == record.id)
    return False
