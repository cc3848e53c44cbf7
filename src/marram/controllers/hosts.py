"""Turns hosts' leases into their status, and forgets join tokens."""

from datetime import datetime, timedelta

from marram.cloud.database import Database
from marram.cloud.hosts import HostState, HostStatus, host_lease
from marram.cloud.installation import Host
from marram.cloud.rack import JoinToken
from marram.cloud.reconciling import Reconciler, transacting
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.controllers.dates import wait_until
from marram.reconcile.queue import SETTLED, Outcome

REMEMBERED = timedelta(days=1)
"""For so long, a late use of a token is told that it has expired, and not that it is unknown."""


def host_watch(database: Database, patience: timedelta) -> Reconciler:
    # After an outage of the whole rack, every host gets its full time to come back.
    watching_since = now()
    return Reconciler(
        "hosts",
        Host,
        lambda id: database.transact(lambda tx: _watch(tx, id, watching_since, patience)),
    )


def _watch(tx: Transaction, id: str, watching_since: datetime, patience: timedelta) -> Outcome:
    host = tx.get(Host, id)
    if host is None or host.deleting:
        return SETTLED
    if tx.holder_of(host_lease(id)):
        _note(tx, host, "ready")
        return SETTLED
    status = tx.get(HostStatus, id)
    if status is None or status.state == "ready":
        status = _note(tx, host, "silent")
    left = (max(status.since, watching_since) + patience - now()).total_seconds()
    if status.state == "silent" and left > 0:
        return Outcome(f"the service on {host.name}, which has fallen silent", left)
    _note(tx, host, "lost")
    return Outcome(f"{host.name} to come back, or `marram host remove {host.name}`")


def _note(tx: Transaction, host: Host, state: HostState) -> HostStatus:
    status = tx.get(HostStatus, host.id)
    if status and status.state == state:
        return status
    return tx.put(HostStatus(id=host.id, owner=host.key, state=state, since=now()))


def join_token_expiry(database: Database) -> Reconciler:
    def expire(tx: Transaction, id: str) -> Outcome:
        if token := tx.get(JoinToken, id):
            if wait := wait_until(token.expires + REMEMBERED):
                return wait
            tx.delete(token)
        return SETTLED

    return transacting(database, "join-tokens", JoinToken, expire)
