"""Makes and removes this host's snapshots. They are made in their volume's turn."""

import asyncio
from typing import Any

from marram.cloud.database import Database
from marram.cloud.ec2.volume_records import Snapshot, SnapshotStatus, Volume
from marram.cloud.ec2.volumes import snapshot_status, status_of
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.host.machines import Driver, granted_plug
from marram.host.site import Site
from marram.host.volume_files import copy_data, digest_of, volume_file
from marram.linux import sparse_files
from marram.linux.commands import CommandFailed
from marram.reconcile.queue import SETTLED, Outcome


class Snapshots:
    def __init__(self, database: Database, site: Site, driver: Driver) -> None:
        self._database = database
        self._site = site
        self._driver = driver

    def pending(self, volume: Volume) -> list[Snapshot]:
        tx = self._database.read()
        snapshots = tx.all(Snapshot, volume_id=volume.id)
        return [each for each in snapshots if snapshot_status(tx, each).state == "pending"]

    async def take(self, snapshot: Snapshot, volume: Volume) -> None:
        if not await self._database.transact(lambda tx: _begin(tx, snapshot.id)):
            return
        file = volume_file(self._site, snapshot.id)
        try:
            if not file.exists():
                await self._copy(snapshot, volume)
            digest = await asyncio.to_thread(digest_of, file) if snapshot.owner else None
        except (OSError, CommandFailed) as error:
            await self._report(snapshot, state="error", problem=str(error))
        else:
            stored = sparse_files.stored_bytes(file)
            await self._report(
                snapshot, state="completed", stored_bytes=stored, completed=now(), digest=digest
            )

    async def reconcile(self, id: str) -> Outcome:
        tx = self._database.read()
        snapshot, status = tx.get(Snapshot, id), tx.get(SnapshotStatus, id)
        if not (snapshot and status and snapshot.deleting):
            return SETTLED
        if status.state == "pending":
            return Outcome("its copy to end")
        for volume in tx.all(Volume, snapshot_id=id):
            if status_of(tx, volume).state == "creating":
                return Outcome(f"{volume.id} to be restored from it")
        await asyncio.to_thread(sparse_files.erase, volume_file(self._site, id))
        await self._database.transact(lambda tx: tx.delete(status))
        return SETTLED

    async def _copy(self, snapshot: Snapshot, volume: Volume) -> None:
        file = volume_file(self._site, snapshot.id)
        plug = granted_plug(self._database.read(), volume)
        async with sparse_files.new_file(file, snapshot.size_gib << 30) as draft:
            if plug and volume.instance_id:
                await self._driver.snapshot(volume.instance_id, plug, draft)
            else:
                await copy_data(self._site, volume.id, draft)

    async def _report(self, snapshot: Snapshot, **changes: Any) -> None:
        await self._database.transact(
            lambda tx: tx.update(tx.require(SnapshotStatus, snapshot.id), **changes)
        )


def _begin(tx: Transaction, id: str) -> bool:
    """Whether it is still wanted."""
    snapshot, status = tx.get(Snapshot, id), tx.get(SnapshotStatus, id)
    if snapshot and not snapshot.deleting:
        tx.put(snapshot_status(tx, snapshot))
        return True
    if status:
        tx.update(status, state="error", problem="It was deleted.")
    return False
