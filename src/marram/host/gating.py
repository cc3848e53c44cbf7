"""Confines a host's reconcilers to the records that name it, and clears away what it lost."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from marram.cloud.database import Database
from marram.cloud.rack import rack_of
from marram.cloud.reconciling import Reconciler, unwatched
from marram.cloud.record import Record
from marram.cloud.transaction import Transaction
from marram.host.site import Site
from marram.reconcile.queue import SETTLED, Outcome

FOLDERS = ("sandboxes", "namespaces")
STALE_POLL_SECONDS = 0.2


def is_here(site: Site, record: Record) -> bool:
    """For a `Host`, or a record with a `host_id`. A site with no id is the only host."""
    return not site.host_id or getattr(record, "host_id", record.id) == site.host_id


def gated(database: Database, site: Site, reconciler: Reconciler) -> Reconciler:
    """It still hears of records that are gone."""

    async def reconcile(id: str) -> Outcome:
        assert reconciler.kind
        record = database.read().get(reconciler.kind, id)
        if record is None or is_here(site, record):
            return await reconciler.reconcile(id)
        return SETTLED

    return replace(reconciler, reconcile=reconcile)


@dataclass(frozen=True)
class Workloads:
    """One kind of sandbox, which the leader may give up on or move while this host is away."""

    database: Database
    site: Site
    reconciler: Reconciler
    observed: type[Record]
    """The record that a host writes before it makes one, and deletes when nothing is left."""
    clear: Callable[[str], Awaitable[None]]
    """Removes all that this host has of a record, and writes nothing."""
    names: str
    """A glob for the names of its sandboxes and namespaces."""
    prefix: str = ""
    """What such a name has before the record's id."""

    def gated(self) -> Reconciler:
        own = gated(self.database, self.site, self.reconciler)

        async def reconcile(id: str) -> Outcome:
            await self._clear_if_stale(id)
            # Its place may have been judged free because a stale one's record had ended.
            if self._is_new(self.database.read(), id) and (stale := self.stale_ids()):
                return Outcome(f"the removal of {stale[0]} from its host", STALE_POLL_SECONDS)
            return await own.reconcile(id)

        return replace(own, reconcile=reconcile)

    async def clear_stale(self) -> None:
        """No pass comes for a record that went while the service was down."""
        for id in self.stale_ids():
            await self.clear(id)

    def stale_ids(self) -> list[str]:
        """What this host still has, and the records have ended or given to another."""
        paths = (path for folder in FOLDERS for path in (self.site.state / folder).glob(self.names))
        ids = {path.name.removeprefix(self.prefix) for path in paths}
        with unwatched():
            return sorted(id for id in ids if self._is_stale(self.database.read(), id))

    async def _clear_if_stale(self, id: str) -> None:
        traces = (self.site.state / folder / (self.prefix + id) for folder in FOLDERS)
        if any(path.exists() for path in traces) and self._is_stale(self.database.read(), id):
            await self.clear(id)

    def _is_stale(self, tx: Transaction, id: str) -> bool:
        assert self.reconciler.kind
        if rack_of(tx) is None:
            return False
        record = tx.get(self.reconciler.kind, id)
        if record is None or not is_here(self.site, record):
            return True
        return _has_ended(record) and tx.get(self.observed, id) is None

    def _is_new(self, tx: Transaction, id: str) -> bool:
        """In a rack, whether it is this host's to run, and the host has not begun on it."""
        assert self.reconciler.kind
        with unwatched():
            record = tx.get(self.reconciler.kind, id) if rack_of(tx) else None
            if record is None or not is_here(self.site, record) or _has_ended(record):
                return False
            return tx.get(self.observed, id) is None


def _has_ended(record: Record) -> bool:
    return record.deleting or getattr(record, "desired", None) == "terminated"
