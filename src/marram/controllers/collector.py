"""Deletes records in dependency order: what a record owns, then the record once it is unused."""

from marram.cloud.database import Database
from marram.cloud.eks.leftovers import adopt_balancers
from marram.cloud.eks.records import Cluster
from marram.cloud.reconciling import Reconciler, transacting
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
        record = tx.update(record, deleting=True)
    if isinstance(record, Cluster) and not tx.dependants(record):
        # The reconciler that adopts may be behind, and would find no cluster to adopt for.
        adopt_balancers(tx, record)
    if blockers := tx.dependants(record):
        names = ", ".join(blocker.key for blocker in blockers[:NAMED_BLOCKERS])
        more = " and more" if blockers[NAMED_BLOCKERS:] else ""
        return Outcome(f"the removal of {names}{more}")
    tx.delete(record)
    return SETTLED
