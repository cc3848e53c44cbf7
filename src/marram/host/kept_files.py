"""In a rack, keeps on this host the layers, snapshots and logs whose records name it, and no more.

The files of a host that drains, and the records of one that is gone, are shared out among the
others. Each works out for itself which are its share.
"""

import asyncio
import hashlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from marram.blobs.location import Missing
from marram.cloud.database import Database
from marram.cloud.ec2.volume_records import FullDisk, Snapshot
from marram.cloud.ecr.records import Blob
from marram.cloud.eks.snapshots import ClusterSnapshot
from marram.cloud.files.conditions import Kept, condition_of, write_off
from marram.cloud.files.peers import ask_host
from marram.cloud.files.records import FileMove, begin_move, keeper_of
from marram.cloud.hosts import host_label, is_lost, is_up, live_hosts, must_vacate
from marram.cloud.installation import Host
from marram.cloud.logs.events import LogPage
from marram.cloud.logs.expiry import expire_events
from marram.cloud.logs.groups import LogGroup, LogStream, archive_of
from marram.cloud.rack import rack_of
from marram.cloud.reconciling import Reconciler
from marram.cloud.transaction import Transaction
from marram.host.etcd_jobs import etcd_file
from marram.host.site import Site
from marram.host.snapshot_files import SnapshotFiles
from marram.host.volume_files import require_room, sync_tree, volume_file
from marram.linux import sparse_files
from marram.reconcile.queue import SETTLED, Outcome


@dataclass(frozen=True)
class Shelf:
    name: str
    kind: type[Kept]
    path: Callable[[Site, str], Path]


SHELVES = (
    Shelf("kept-layers", Blob, lambda site, id: site.state / "blobs" / Blob.file_of(id)),
    Shelf("kept-logs", LogGroup, lambda site, id: site.state / "blobs/logs" / id),
    Shelf("kept-snapshots", Snapshot, volume_file),
    Shelf("kept-etcd-snapshots", ClusterSnapshot, etcd_file),
)


def kept_file_reconcilers(database: Database, site: Site) -> list[Reconciler]:
    keeper = _Keeper(database, site)
    return [Reconciler(each.name, each.kind, partial(keeper.tend, each)) for each in SHELVES]


async def remove_path(path: Path) -> None:
    """Never by truncation, which a reader would take for the file's end."""
    if path.is_dir():
        await asyncio.to_thread(shutil.rmtree, path)
    for each in (path, path.with_suffix(".draft")):
        if each.exists():
            await asyncio.to_thread(each.unlink, missing_ok=True)


class _Keeper:
    def __init__(self, database: Database, site: Site) -> None:
        self._database = database
        self._site = site
        self._id = site.host_id
        self._blobs = site.blobs
        self._one_at_a_time = asyncio.Lock()

    async def tend(self, shelf: Shelf, id: str) -> Outcome:
        tx, path = self._database.read(), shelf.path(self._site, id)
        record = tx.get(shelf.kind, id)
        is_own = record is not None and keeper_of(tx, record) == self._id
        # A lone host that was restored from a rack's backup still has the others' records.
        if rack_of(tx) is None and (record is None or is_own):
            return SETTLED
        if record is None:
            await remove_path(path)
            return SETTLED
        move = await self._database.transact(partial(self._arrange, record))
        if (record := self._database.read().get(shelf.kind, id)) is None:
            return SETTLED
        if record.host_id == self._id:
            return await self._keep(record, path)
        if move and move.host_id == self._id:
            async with self._one_at_a_time:
                await self._bring(record, move, path)
        elif not _is_named(self._database.read(), record, self._id):
            await remove_path(path)
        return SETTLED

    def _arrange(self, seen: Kept, tx: Transaction) -> FileMove | None:
        """Takes over what needs no copy, and gives the move that is under way."""
        if (record := tx.get(type(seen), seen.id)) is None:
            return None
        keeper, move = keeper_of(tx, record), tx.get(FileMove, record.key)
        if keeper == self._id:
            record = tx.update(record, host_id=keeper)
        if move and _is_futile(tx, move, keeper):
            tx.delete(move)
            move = None
        if move or not must_vacate(tx, keeper) or _heir(tx, record) != self._id:
            return move
        condition, lost = condition_of(tx, record), is_lost(tx, keeper)
        if condition == "on its host" and is_up(tx, keeper):
            return None if tx.get(FullDisk, self._id) else begin_move(tx, record, self._id)
        if condition == "on no host" or (condition == "unwanted" and lost):
            tx.update(record, host_id=self._id)
        elif condition == "being made" and lost:
            cause = f"Its host, {host_label(tx, keeper)}, was lost before it was complete."
            write_off(tx, tx.update(record, host_id=self._id), cause)
        elif tx.get(Host, keeper) is None:
            cause = f"Its only copy was on the host {keeper}, which has been removed."
            write_off(tx, tx.update(record, host_id=self._id), cause)
        return None

    async def _keep(self, record: Kept, path: Path) -> Outcome:
        # Snapshots have reconcilers of their own on this host, which erase what they have sent.
        if isinstance(record, Blob) and record.in_bucket:
            await remove_path(path)
        elif isinstance(record, LogGroup):
            return await expire_events(self._blobs, record)
        return SETTLED

    async def _bring(self, record: Kept, move: FileMove, path: Path) -> None:
        before, loss = condition_of(self._database.read(), record), None
        try:
            await remove_path(path)
            await self._copy(record, path)
        except Missing as error:
            loss = str(error)

        def finish(tx: Transaction) -> None:
            current = tx.get(type(record), record.id)
            if current is None or tx.get(FileMove, move.id) != move:
                return
            tx.delete(move)
            if current.host_id == record.host_id and condition_of(tx, current) == before:
                current = tx.update(current, host_id=self._id)
                if loss and before == "on its host":
                    write_off(tx, current, loss)

        await self._database.transact(finish)

    async def _copy(self, record: Kept, path: Path) -> None:
        if isinstance(record, LogGroup):
            await self._copy_events(record)
            await asyncio.to_thread(sync_tree, archive_of(self._blobs, record).folder)
            return
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        async with sparse_files.new_file(path, 0) as draft:
            await SnapshotFiles(self._database, self._site).fetch(record, path, draft)

    async def _copy_events(self, group: LogGroup) -> None:
        """They keep their ids, so that clients' tokens stay good."""
        tx = self._database.read()
        keeper, streams = keeper_of(tx, group), tx.all(LogStream, group_id=group.id)
        asked: dict[str, Any] = {"about": group.key, "stream_ids": [each.id for each in streams]}
        past = None
        while True:
            question = LogPage(group=group, past=past, **asked)
            page = await ask_host(self._database, self._blobs, keeper, question)
            require_room(self._site)
            await asyncio.to_thread(archive_of(self._blobs, group).take_over, page.events)
            if (past := page.rest) is None:
                return


def _is_futile(tx: Transaction, move: FileMove, keeper: str) -> bool:
    if move.host_id == keeper or not (is_up(tx, keeper) and is_up(tx, move.host_id)):
        return True
    # Another heir may have room, and a log group takes no writes while it moves.
    return must_vacate(tx, keeper) and tx.get(FullDisk, move.host_id) is not None


def _is_named(tx: Transaction, record: Kept, host_id: str) -> bool:
    move = tx.get(FileMove, record.key)
    return host_id in (keeper_of(tx, record), move and move.host_id)


def _heir(tx: Transaction, record: Kept) -> str | None:
    """The same on every host, and spread evenly."""
    return max(
        (host.id for host in live_hosts(tx) if not host.draining),
        key=lambda id: (
            tx.get(FullDisk, id) is None,
            hashlib.sha256(f"{id} {record.id}".encode()).digest(),
        ),
        default=None,
    )
