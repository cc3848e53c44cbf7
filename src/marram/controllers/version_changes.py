"""Moves a control plane to another version on the same data, and back if that does not come up."""

from datetime import timedelta
from typing import Literal

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.eks.clusters import CREATION_PATIENCE
from marram.cloud.eks.endpoints import voters_of
from marram.cloud.eks.insight_records import InsightsRefresh, start_refresh
from marram.cloud.eks.insights import obstacles
from marram.cloud.eks.records import Cluster, Issue, Member, MemberStatus, member_console_blob
from marram.cloud.eks.snapshots import ClusterSnapshot
from marram.cloud.eks.updates import (
    VERSION_ROLLBACK,
    Update,
    end_update,
    is_cancelled,
    updates_in_progress,
)
from marram.cloud.eks.upgrades import VersionChange, not_ready
from marram.cloud.files.asking import transact_asking
from marram.cloud.files.consoles import console_from, console_size
from marram.cloud.hosts import is_up
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.controllers.cluster_updates import unsettled
from marram.controllers.clusters import HOST_PATIENCE
from marram.controllers.consoles import ERROR_PREFIX, lines_in
from marram.controllers.kube_clients import KubeClients
from marram.kube.objects import KubeError
from marram.reconcile.queue import SETTLED, Outcome

POLL_SECONDS = 0.2
MOST_EXITS = 5
"""Of the new version's programs in one member, before it is given up."""


def version_change_controller(database: Database, clients: KubeClients, blobs: Blobs) -> Reconciler:
    async def reconcile(id: str) -> Outcome:
        if (seen := _Pass.find(database.read(), blobs, id)) is None:
            return SETTLED
        stage = seen.change.stage
        hindrance = None if stage == "preparing" else await _probe(seen.tx, clients, seen.cluster)

        def advance(tx: Transaction) -> Outcome:
            current = _Pass.find(tx, blobs, id)
            if current is None or current.change != seen.change:
                return SETTLED
            if stage == "preparing":
                return current.prepare()
            return current.switch(hindrance) if stage == "switching" else current.go_back(hindrance)

        return await transact_asking(database, blobs, advance)

    return Reconciler("version-changes", Cluster, reconcile)


async def _probe(tx: Transaction, clients: KubeClients, cluster: Cluster) -> str | None:
    """Why it is not yet serving at the version that it should run."""
    if hindrance := unsettled(tx, cluster):
        return hindrance
    try:
        await clients.of(cluster.id).check_ready()
        version = (await clients.of(cluster.id).get("/version"))["gitVersion"]
    except KubeError as error:
        return f"The API server is not ready. {error}"
    expected = version.startswith(f"v{cluster.running_version}.")
    return None if expected else f"The API server says that it is {version}."


class _Pass:
    def __init__(
        self, tx: Transaction, blobs: Blobs, cluster: Cluster, update: Update, change: VersionChange
    ) -> None:
        self.tx = tx
        self.cluster = cluster
        self.change = change
        self._blobs = blobs
        self._update = update

    @classmethod
    def find(cls, tx: Transaction, blobs: Blobs, id: str) -> "_Pass | None":
        cluster = tx.get(Cluster, id)
        if cluster and not cluster.deleting:
            for update in updates_in_progress(tx, cluster):
                if change := tx.get(VersionChange, update.id):
                    return cls(tx, blobs, cluster, update, change)
        return None

    def prepare(self) -> Outcome:
        tx, change = self.tx, self.change
        if is_cancelled(tx, self._update):
            return self._end("Cancelled")
        awaited = None if change.forced else self._awaited_refresh()
        if not (change.forced or awaited) and (found := obstacles(tx, self.cluster, change.target)):
            return self._fail(
                "OperationNotPermitted", not_ready(self.cluster, change.target, found)
            )
        snapshot = tx.get(ClusterSnapshot, change.snapshot_id) if change.snapshot_id else None
        if change.snapshot_id and (snapshot is None or snapshot.state == "failed"):
            problem = snapshot.problem if snapshot else "It was deleted."
            return self._fail("Unknown", f"The snapshot that comes first failed. {problem}")
        if snapshot and snapshot.state == "pending":
            awaited = awaited or f"the snapshot {snapshot.id}"
        if awaited is None:
            return self._enter("switching")
        if (left := change.deadline - now()) > timedelta():
            return Outcome(f"{awaited}, before it moves to {change.target}", left.total_seconds())
        cause = Issue("ClusterUnreachable", f"It timed out waiting for {awaited}")
        return self._end("Cancelled" if self._update.type == VERSION_ROLLBACK else "Failed", cause)

    def switch(self, hindrance: str | None) -> Outcome:
        tx, change = self.tx, self.change
        if is_cancelled(tx, self._update):
            return self._enter("returning")
        members = self._members()
        exits = max(map(self._exits, members), key=len, default=[])
        if hindrance is None and len(exits) < MOST_EXITS:
            tx.update(self.cluster, version=change.target, next_version=None)
            return self._end("Successful")
        host_fails = any((seen := tx.get(MemberStatus, m.id)) and seen.problem for m in members)
        since = (change.host_failing_since or now()) if host_fails else None
        hopeless = len(exits) >= MOST_EXITS or (since and now() >= since + HOST_PATIENCE)
        why = " ".join(filter(None, [hindrance, *exits[-1:]]))
        if hopeless or now() >= change.deadline:
            message = f"The control plane did not come up at {change.target}. {why}"
            return self._enter("returning", Issue("ClusterUnreachable", message))
        tx.update(change, host_failing_since=since)
        return Outcome(f"its control plane to come up at {change.target}. {why}", POLL_SECONDS)

    def go_back(self, hindrance: str | None) -> Outcome:
        cause, old = self.change.cause, self.cluster.version
        if hindrance and now() < self.change.deadline:
            waiting_for = (
                f"its control plane to go back to {old}. {(cause and cause.message) or ''}"
            )
            return Outcome(waiting_for.rstrip(), POLL_SECONDS)
        if hindrance:
            ending = f"It was put back to {old}, and is not up yet. {hindrance}"
        elif cause:
            ending = f"It is back at {old}."
        else:
            return self._end("Cancelled")
        return self._fail("ClusterUnreachable", f"{cause.message}\n{ending}" if cause else ending)

    def _awaited_refresh(self) -> str | None:
        refresh = self.tx.require(InsightsRefresh, self.cluster.id)
        if refresh.ended and refresh.problem:
            start_refresh(self.tx, self.cluster)
        elif refresh.ended:
            return None
        return "fresh insights" + (f" ({refresh.problem})" if refresh.problem else "")

    def _enter(
        self, stage: Literal["switching", "returning"], cause: Issue | None = None
    ) -> Outcome:
        next_version = self.change.target if stage == "switching" else None
        self.tx.update(self.cluster, next_version=next_version, serial=self.cluster.serial + 1)
        self.tx.update(
            self.change,
            stage=stage,
            cause=cause,
            deadline=now() + CREATION_PATIENCE,
            console_offset=0,
            console_offsets={each.id: self._console_size(each) for each in self._members()},
        )
        return SETTLED

    def _fail(self, code: str, message: str) -> Outcome:
        return self._end("Failed", Issue(code, message))

    def _end(self, status: Literal["Successful", "Failed", "Cancelled"], *causes: Issue) -> Outcome:
        errors = tuple(Issue(each.code, each.message, (self.cluster.arn,)) for each in causes)
        end_update(self.tx, self._update, status, errors)
        self.tx.delete(self.change)
        return SETTLED

    def _members(self) -> list[Member]:
        return [
            each for each in voters_of(self.tx, self.cluster.id) if is_up(self.tx, each.host_id)
        ]

    def _console_size(self, member: Member) -> int:
        return console_size(self._blobs, member_console_blob(member.id))

    def _exits(self, member: Member) -> list[str]:
        """What its init has said of its programs in this stage."""
        offset = self.change.console_offsets.get(member.id, self.change.console_offset)
        printed = console_from(self._blobs, member_console_blob(member.id), offset)
        return lines_in(printed, ERROR_PREFIX)
