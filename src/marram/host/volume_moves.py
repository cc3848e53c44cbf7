"""Moves detached volumes off a host that is draining.

The target copies the data over NBD to a file of another name. One write then gives the volume to
the target, and only after that does the source erase its own. So at any instant the host that the
record names has all the data.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from marram.cloud.database import Database
from marram.cloud.ec2.records import Instance
from marram.cloud.ec2.volume_links import VolumeExport, VolumeMove, export_for
from marram.cloud.ec2.volume_placement import host_for_volume
from marram.cloud.ec2.volume_records import Volume
from marram.cloud.ec2.volumes import modification_state, status_of
from marram.cloud.hosts import host_label, is_up
from marram.cloud.installation import Host
from marram.cloud.record import new_id
from marram.cloud.transaction import Transaction
from marram.host.boots import BOOT_ID
from marram.host.nbd_sandboxes import DATA_FILE, OWN_FOLDER, NbdSandboxes, uri_of
from marram.host.site import Site
from marram.host.volume_exports import VolumeExports
from marram.host.volume_files import require_room, volume_file, volumes_folder
from marram.images.errors import ImageError
from marram.linux import durable, sparse_files
from marram.reconcile.queue import SETTLED, Outcome

RETRY_SECONDS = 30.0
STALLED_SECONDS = 60.0
RECHECK_SECONDS = 1.0

T = TypeVar("T")


def arriving_file(site: Site, id: str) -> Path:
    return volumes_folder(site) / f"{id}.arriving"


class Departures:
    """The source's part."""

    def __init__(self, database: Database, site: Site, exports: VolumeExports) -> None:
        self._database = database
        self._site = site
        self._exports = exports
        self._failures: dict[str, tuple[float, str]] = {}
        """When to try again, and why it failed."""

    async def call_off_if_unfit(self, volume: Volume) -> None:
        """Comes before any change to the data."""
        tx = self._database.read()
        move = tx.get(VolumeMove, volume.id)
        if move is None or move.host_id != volume.host_id:
            return
        target = host_label(tx, move.target_id)
        if cause := move.problem if is_up(tx, move.target_id) else "That host is not up.":
            failure = f"The move to {target} failed. {cause}"
            self._failures[volume.id] = time.monotonic() + RETRY_SECONDS, failure
        if cause or not _can_move(tx, volume):
            await self._database.transact(lambda tx: tx.delete(move))

    async def send(self, volume: Volume) -> Outcome | None:
        """None unless it is on its way. An attachment that has not begun waits for the move."""
        move = self._database.read().get(VolumeMove, volume.id)
        if move is None and _can_move(self._database.read(), volume) and not self.retry(volume.id):
            stored = sparse_files.stored_bytes(volume_file(self._site, volume.id))
            move = await self._database.transact(lambda tx: _begin(tx, volume.id, stored))
        if move is None or move.host_id != volume.host_id:
            return None
        if move.copied:
            await self._database.transact(lambda tx: _hand_over(tx, volume.id))
            return SETTLED
        await self._exports.grant(volume)
        return Outcome(
            f"its data to be copied to {host_label(self._database.read(), move.target_id)}"
        )

    def retry(self, id: str) -> Outcome | None:
        """What a volume whose move has just failed waits for."""
        when, failure = self._failures.get(id, (0, ""))
        if (left := when - time.monotonic()) > 0:
            return Outcome(f"another try. {failure}", left)
        self._failures.pop(id, None)
        return None

    async def erase_sent(self, id: str) -> None:
        """Once the volume has become the target's."""
        move = await _surely(self._database, lambda tx: _sent(tx, id, self._site.host_id))
        if move:
            await self._exports.revoke(id)
            await asyncio.to_thread(sparse_files.erase, volume_file(self._site, id))
            await asyncio.to_thread(durable.sync, volumes_folder(self._site))
            await self._database.transact(lambda tx: tx.delete(move))


class Arrivals(NbdSandboxes):
    """The target's part."""

    role = "copy"

    def __init__(self, database: Database, site: Site) -> None:
        super().__init__(site)
        self._database = database

    async def fetch(self, id: str) -> Outcome:
        """Also discards what is left of a move that was called off."""
        here = self._site.host_id
        if self.exists(id) and await _surely(self._database, lambda tx: _is_off(tx, id, here)):
            await self._discard(id)
        move = self._database.read().get(VolumeMove, id)
        if move and move.target_id == here and not (move.copied or move.problem):
            try:
                if not await self._copy(move):
                    return Outcome("its data to arrive", RECHECK_SECONDS)
            except (OSError, ImageError) as error:
                await self._discard(id)
                await self._report(move, problem=str(error))
            else:
                await self._report(move, copied=True)
        return SETTLED

    async def take(self, id: str) -> None:
        """For a volume that is this host's, before all else."""
        if (arrived := arriving_file(self._site, id)).exists():
            await asyncio.to_thread(durable.rename_durably, arrived, volume_file(self._site, id))
        await self.remove(id)

    async def _copy(self, move: VolumeMove) -> bool:
        """Whether all the data is on disk here."""
        id, file = move.id, arriving_file(self._site, move.id)
        running = await self.ticket(id)
        if (self._own(id) / _done_mark(move.ticket)).exists():
            for path in (file, file.parent):
                await asyncio.to_thread(durable.sync, path)
            return True
        if running == move.ticket:
            require_room(self._site)
            if time.time() - file.stat().st_mtime > STALLED_SECONDS:
                raise OSError(f"No data came for {STALLED_SECONDS:.0f} s.")
        elif (self._folder(id) / move.ticket).exists():
            raise OSError(self.last_words(id) or "The copy was interrupted.")
        elif export := export_for(self._database.read(), move):
            await self._begin(export, move.stored_bytes)
        return False

    async def _begin(self, export: VolumeExport, stored_bytes: int) -> None:
        await self._discard(export.id)
        require_room(self._site, stored_bytes)
        self._folder(export.id).mkdir(parents=True)
        (self._folder(export.id) / export.ticket).touch()
        (file := arriving_file(self._site, export.id)).touch(0o600)
        # Zeroes that the source stores are written too, so the file's time shows all progress.
        copy = ("nbdcopy", "--destination-is-zero", "--sparse=0", "--connections=1")
        script = f'"$@" && touch {OWN_FOLDER}/{_done_mark(export.ticket)}'
        command = ("catatonit", "--", "sh", "-c", script, "sh", *copy, uri_of(export), DATA_FILE)
        with suppress(OSError):  # A short copy may have ended already. The next look tells how.
            await self._start(export, command, data=file)

    async def _discard(self, id: str) -> None:
        await self._sandboxes.stop(self._name(id), grace_seconds=0)
        await asyncio.to_thread(arriving_file(self._site, id).unlink, missing_ok=True)
        await self.remove(id)

    async def _report(self, move: VolumeMove, **changes: Any) -> None:
        def write(tx: Transaction) -> None:
            if (found := tx.get(VolumeMove, move.id)) and found.ticket == move.ticket:
                tx.update(found, **changes)

        await self._database.transact(write)


def _done_mark(ticket: str) -> str:
    """It is made before the data is synced, so one that has outlasted a power cut says nothing."""
    return f"{ticket}.{BOOT_ID.read_text().strip()}.done"


async def _surely(database: Database, look: Callable[[Transaction], T | None]) -> T | None:
    """Data is erased on the strength of this, so a view that lags will not do."""
    if not look(database.read()):
        return None
    await database.sync()
    return look(database.read())


def _sent(tx: Transaction, id: str, source: str) -> VolumeMove | None:
    move = tx.get(VolumeMove, id)
    if move and move.host_id == source and tx.require(Volume, id).host_id == move.target_id:
        return move
    return None


def _is_off(tx: Transaction, id: str, target: str) -> bool:
    move, volume = tx.get(VolumeMove, id), tx.get(Volume, id)
    if volume and volume.host_id == target:
        return False
    return move is None or move.target_id != target or move.problem is not None


def _can_move(tx: Transaction, volume: Volume) -> bool:
    host, status = tx.get(Host, volume.host_id), status_of(tx, volume)
    return (
        bool(host and host.draining)
        and not volume.deleting
        and status.state == "ready"
        and status.attachment == "detached"
        and volume.restore_id in (None, status.restore_id)
        and modification_state(tx, volume) != "modifying"
    )


def _begin(tx: Transaction, id: str, stored_bytes: int) -> VolumeMove | None:
    volume = tx.require(Volume, id)
    waiting = tx.get(Instance, volume.instance_id) if volume.instance_id else None
    target = host_for_volume(tx, volume.zone, waiting.host_id if waiting else None)
    if target is None or not _can_move(tx, volume):
        return None
    ticket, source = new_id("ticket"), volume.host_id
    return tx.put(
        VolumeMove(
            id=id, host_id=source, target_id=target, ticket=ticket, stored_bytes=stored_bytes
        )
    )


def _hand_over(tx: Transaction, id: str) -> None:
    volume, move = tx.require(Volume, id), tx.require(VolumeMove, id)
    if _can_move(tx, volume):
        tx.update(volume, host_id=move.target_id)
        if export := tx.get(VolumeExport, id):
            tx.delete(export)
