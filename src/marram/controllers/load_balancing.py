"""Ends a target's registration when it has drained, or when its instance is terminated."""

from marram.cloud.database import Database
from marram.cloud.ec2.records import Instance
from marram.cloud.elb.records import Target
from marram.cloud.reconciling import Reconciler, transacting
from marram.cloud.transaction import Transaction
from marram.controllers.dates import wait_until
from marram.reconcile.queue import SETTLED, Outcome


def load_balancing_reconcilers(database: Database) -> list[Reconciler]:
    return [transacting(database, "targets", Target, _expire)]


def _expire(tx: Transaction, id: str) -> Outcome:
    target = tx.get(Target, id)
    if target is None:
        return SETTLED
    if target.is_instance:
        instance = tx.get(Instance, target.target_id)
        if instance is None or instance.terminated:
            tx.delete(target)
            return SETTLED
    if target.draining_until:
        if wait := wait_until(target.draining_until):
            return wait
        tx.delete(target)
    return SETTLED
