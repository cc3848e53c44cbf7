"""On self-managed nodes, a controller can make load balancers until its cluster has stopped."""

from marram.cloud.database import Database
from marram.cloud.eks.leftovers import adopt_balancers
from marram.cloud.eks.records import Cluster
from marram.cloud.reconciling import Reconciler
from marram.cloud.transaction import Transaction
from marram.reconcile.queue import SETTLED, Outcome


def late_adoption(database: Database) -> Reconciler:
    return Reconciler("leftovers", Cluster, lambda id: database.transact(lambda tx: _adopt(tx, id)))


def _adopt(tx: Transaction, id: str) -> Outcome:
    if (cluster := tx.get(Cluster, id)) and cluster.deleting:
        adopt_balancers(tx, cluster)
    return SETTLED
