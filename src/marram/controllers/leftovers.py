"""Follows the deletion of a cluster or a node group, which the collector carries out."""

from collections.abc import Callable, Iterable

import structlog

from marram.cloud.autoscaling.records import AutoScalingGroup
from marram.cloud.database import Database
from marram.cloud.ec2.records import Instance
from marram.cloud.eks.leftovers import adopt_balancers
from marram.cloud.eks.nodegroups import Nodegroup
from marram.cloud.eks.records import Cluster
from marram.cloud.reconciling import Reconciler, transacting
from marram.cloud.record import Record
from marram.cloud.teardown import obstacles
from marram.cloud.transaction import Transaction
from marram.reconcile.queue import SETTLED, Outcome

log = structlog.get_logger()


def late_adoption(database: Database) -> Reconciler:
    """On self-managed nodes, a controller can make load balancers until its cluster stops."""
    return transacting(database, "leftovers", Cluster, _adopt)


def _adopt(tx: Transaction, id: str) -> Outcome:
    if (cluster := tx.get(Cluster, id)) and cluster.deleting:
        adopt_balancers(tx, cluster)
    return SETTLED


def blocked_teardowns(database: Database) -> list[Reconciler]:
    """Each logs a user's resource that is in the way, once. Nothing retries: its going wakes."""

    def watching(
        kind: type[Record], going: Callable[[Transaction, str], Iterable[Record]]
    ) -> Reconciler:
        logged: dict[str, set[str]] = {}

        async def reconcile(id: str) -> Outcome:
            tx = database.read()
            record = tx.get(kind, id)
            if record is None or not record.deleting:
                logged.pop(id, None)
                return SETTLED
            causes = [each.message for each in obstacles(tx, record, going(tx, id)) if each.users]
            for cause in set(causes) - logged.setdefault(id, set()):
                log.error("deletion blocked", key=record.key, cause=cause)
            logged[id].update(causes)
            return Outcome(f"a resource of yours to go. {causes[0]}") if causes else SETTLED

        return Reconciler(f"{kind.kind}-teardown", kind, reconcile)

    return [
        watching(Cluster, lambda tx, id: ()),
        watching(Nodegroup, lambda tx, id: tx.all(Instance, group_key=AutoScalingGroup.key_of(id))),
    ]
