"""Derives a node group's status, and the results of its updates, from its own instances' Nodes."""

from datetime import datetime, timedelta

from msgspec.structs import replace

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.eks.clusters import MAX_ISSUES as MAX_ISSUES
from marram.cloud.eks.nodegroups import (
    JOIN_PATIENCE,
    Nodegroup,
    NodegroupStatus,
    end_replacement,
    nodegroup_status,
)
from marram.cloud.eks.records import Issue
from marram.cloud.eks.stopping import is_stopped
from marram.cloud.eks.updates import Update, end_update, is_cancelled, updates_in_progress
from marram.cloud.files.asking import transact_asking
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.controllers.node_census import Census, take_census
from marram.reconcile.queue import SETTLED, Outcome

CONSOLE_POLL_SECONDS = 5.0
GRACE_AFTER_ABSENCE = timedelta(minutes=2)
"""Nodes cannot join while the service is away or the cluster stopped, so deadlines are put off."""

# Updates have fewer codes for their errors than node groups have for their issues.
_UPDATE_ERRORS = {
    "NodeCreationFailure",
    "InsufficientFreeAddresses",
    "ClusterUnreachable",
    "PodEvictionFailure",
}


def nodegroup_controller(database: Database, blobs: Blobs) -> Reconciler:
    observe = _Observer(blobs).observe
    return Reconciler(
        "nodegroups",
        Nodegroup,
        lambda id: transact_asking(database, blobs, lambda tx: observe(tx, id)),
    )


class _Observer:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._started = now()
        self._resumed: dict[str, datetime | None] = {}
        """When each group's cluster was last started again, or None while it is stopped."""

    def observe(self, tx: Transaction, id: str) -> Outcome:
        group = tx.get(Nodegroup, id)
        if group is None or group.deleting:
            self._resumed.pop(id, None)
            return SETTLED
        status = nodegroup_status(tx, group)
        if status.state == "CREATE_FAILED":
            return SETTLED
        if is_stopped(tx, group.cluster_id):
            self._resumed[id] = None
            _pause(tx, status)
            return SETTLED
        since = self._resumed[id] = self._resumed.get(id, self._started) or now()
        census = take_census(tx, self._blobs, group)
        for update in updates_in_progress(tx, group):
            _judge(tx, id, update, census, overdue=_is_overdue(update, since))
        overdue = _is_overdue(group, since)
        if status.state == "CREATING" and (census.settled or overdue):
            status = replace(status, creation_ended=now())
        if census.settled:
            tx.update(status, state="ACTIVE", issues=(), deadline=None)
            return SETTLED
        if status.state == "CREATING":
            state = "CREATE_FAILED" if overdue else "CREATING"
            tx.update(status, state=state, issues=census.issues(overdue=overdue))
        else:
            _while_unsettled(tx, status, census)
        return Outcome(_awaited(census), CONSOLE_POLL_SECONDS)


def _is_overdue(subject: Nodegroup | Update, present_since: datetime) -> bool:
    excused = subject.created < present_since and now() < present_since + GRACE_AFTER_ABSENCE
    return now() >= subject.deadline and not excused


def _judge(tx: Transaction, id: str, update: Update, census: Census, *, overdue: bool) -> None:
    size = update.params.get("DesiredSize")
    changes_nodes = update.type == "VersionUpdate" or size is not None
    cancelled = is_cancelled(tx, update) or (size is not None and int(size) != census.wanted)
    succeeded = not cancelled and (census.settled if changes_nodes else census.marked)
    errors = tuple(
        Issue(e.code if e.code in _UPDATE_ERRORS else "Unknown", e.message, e.resource_ids)
        for e in census.issues(overdue=overdue)
    )
    if cancelled or succeeded:
        end_update(tx, update, "Successful" if succeeded else "Cancelled")
    elif overdue:
        end_update(tx, update, "Failed", errors)
    else:
        tx.update(update, errors=errors)
        return
    if update.type == "VersionUpdate":
        end_replacement(tx, tx.require(Nodegroup, id), succeeded=succeeded)


def _pause(tx: Transaction, status: NodegroupStatus) -> None:
    """A stopped cluster lacks no node."""
    if status.state != "CREATING":
        tx.update(status, state="ACTIVE", issues=(), deadline=None)


def _while_unsettled(tx: Transaction, status: NodegroupStatus, census: Census) -> None:
    deadline = status.deadline or now() + JOIN_PATIENCE
    overdue = now() >= deadline and bool(census.delays or census.blocks)
    state = "DEGRADED" if census.faults or overdue else "ACTIVE"
    tx.update(status, state=state, issues=census.issues(overdue=overdue), deadline=deadline)


def _awaited(census: Census) -> str:
    if census.outdated:
        return f"the replacement of its nodes; {census.outdated} are left"
    return f"{census.wanted} Ready nodes; it has {census.ready}"
