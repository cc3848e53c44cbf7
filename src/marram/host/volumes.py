"""Keeps this host's volumes as their records ask, and records what it sees.

All that is done to one volume is done in its own pass, one step after another. So a snapshot has
the data as it was before any later growth, move or deletion. In a rack the pass runs on every host,
and each does its own part: it keeps the data, has the instance, or is where the data moves to.
"""

import asyncio
import time
from typing import Any

from marram.cloud.database import Database
from marram.cloud.ec2.volume_attachments import device_name
from marram.cloud.ec2.volume_links import VolumeExport, connection_of, remote_host
from marram.cloud.ec2.volume_records import Attachment, FullDisk, Snapshot, Volume, VolumeStatus
from marram.cloud.ec2.volumes import modification_state, status_of
from marram.cloud.hosts import host_label, is_lost, is_up
from marram.cloud.installation import Host
from marram.cloud.rack import rack_of
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.host.gating import gated, is_here
from marram.host.machines import Driver, Plug, granted_plug
from marram.host.site import Site
from marram.host.snapshots import Snapshots
from marram.host.volume_connections import BUSY_RECHECK_SECONDS, VolumeConnections
from marram.host.volume_exports import VolumeExports
from marram.host.volume_files import require_room, shortage, take_unpacked, volume_file
from marram.host.volume_moves import Arrivals, Departures
from marram.linux import sparse_files, stretched_files
from marram.reconcile.queue import SETTLED, Outcome

DISK_RECHECK_SECONDS = 2.0
"""Nothing announces that a disk has filled."""
BUSY_AFTER_SECONDS = 1.0
"""udev opens a device for a moment now and then, and Terraform takes `busy` for a failure."""


def volume_reconcilers(database: Database, site: Site, driver: Driver) -> list[Reconciler]:
    snapshots = Snapshots(database, site, driver)
    volumes = Volumes(database, site, driver, snapshots)
    return [
        Reconciler("volumes", Volume, volumes.reconcile),
        Reconciler("snapshots", Snapshot, snapshots.reconcile),
        gated(database, site, Reconciler("disk", Host, volumes.watch_disk)),
    ]


class Volumes:
    def __init__(
        self, database: Database, site: Site, driver: Driver, snapshots: Snapshots
    ) -> None:
        self._database = database
        self._site = site
        self._driver = driver
        self._snapshots = snapshots
        self._exports = VolumeExports(database, site)
        self._connections = VolumeConnections(database, site, driver)
        self._departures = Departures(database, site, self._exports)
        self._arrivals = Arrivals(database, site)
        self._refused_since: dict[str, float] = {}
        self._swept = False

    async def reconcile(self, id: str) -> Outcome:
        as_guest = await self._play_guest(id) if rack_of(self._database.read()) else SETTLED
        volume = await self._database.transact(lambda tx: _adopt(tx, self._site, id))
        if volume is None:
            return as_guest
        await self._fence(volume)
        return await self._keep(volume)

    async def _play_guest(self, id: str) -> Outcome:
        """The parts of a host that does not keep the data."""
        await self._departures.erase_sent(id)
        connecting = await self._connections.reconcile(id)
        arriving = await self._arrivals.fetch(id)
        return arriving if connecting is SETTLED else connecting

    async def _fence(self, volume: Volume) -> None:
        """Afterwards nothing reaches the data but the attachment or the move that is recorded."""
        if rack_of(self._database.read()) is None:
            # A backup that was taken in a rack may have it stretched.
            stretched_files.relax(volume_file(self._site, volume.id))
            return
        await self._arrivals.take(volume.id)
        await self._departures.call_off_if_unfit(volume)
        await self._exports.revoke_stale(volume)
        status = self._status(volume)
        if volume.attachment is None or volume.attachment.epoch != status.epoch:
            # The leader frees the volumes of a lost host's machines, which may yet be running.
            if held := status.holder:
                plug = Plug(volume.id, device_name(held.device))
                await self._driver.unplug(held.instance_id, plug, force=True)
            await self._report(volume, attachment="detached", holder=None)

    async def _keep(self, volume: Volume) -> Outcome:
        id = volume.id
        # Listed now, so that a stream of new ones cannot hold up the steps that follow.
        pending = self._snapshots.pending(volume)
        creating = self._status(volume).state == "creating"
        if creating and not (volume.deleting or volume.restore_id):
            await self._make(volume)
        for snapshot in pending:
            await self._snapshots.take(snapshot, volume)
        if volume.deleting:
            await asyncio.to_thread(sparse_files.erase, volume_file(self._site, id))
            await self._database.transact(lambda tx: tx.delete(status_of(tx, volume)))
            return SETTLED
        if volume.restore_id and volume.restore_id != self._status(volume).restore_id:
            await self._exports.revoke(id)
            await asyncio.to_thread(take_unpacked, self._site, volume.restore_id, id)
            await self._report(volume, state="ready", restore_id=volume.restore_id)
        modifying = modification_state(self._database.read(), volume) == "modifying"
        growing = await self._modify(volume) if modifying else None
        if volume.attachment and volume.attachment.desired != "attached":
            return await self._detach(volume, volume.attachment)
        self._refused_since.pop(id, None)
        if self._status(volume).state == "error":
            return Outcome(f"its deletion. {self._status(volume).problem}")
        if moving := await self._departures.send(volume):
            return moving
        if volume.attachment is None:
            await self._report(volume, attachment="detached", problem=None)
            return self._departures.retry(id) or SETTLED
        if host_id := remote_host(self._database.read(), volume):
            serving = await self._serve(volume, volume.attachment, host_id)
            return growing or serving
        await self._attach(volume, volume.attachment)
        return SETTLED

    async def watch_disk(self, host_id: str) -> Outcome:
        if self._database.read().get(Host, host_id) is None:
            return SETTLED
        await self._sweep()
        cause = await asyncio.to_thread(shortage, self._site)

        def write(tx: Transaction) -> None:
            full = tx.get(FullDisk, host_id)
            if cause and not full:
                tx.put(FullDisk(id=host_id, owner=Host.key_of(host_id), cause=cause))
            elif full and not cause:
                tx.delete(full)

        await self._database.transact(write)
        return Outcome(f"room for volumes. {cause}" if cause else "", DISK_RECHECK_SECONDS)

    async def _sweep(self) -> None:
        """No pass comes for a volume that went while the service was down."""
        if not self._swept:
            for id in {*self._connections.clients.volume_ids(), *self._arrivals.volume_ids()}:
                if self._database.read().get(Volume, id) is None:
                    await self._play_guest(id)
            self._swept = True

    async def _make(self, volume: Volume) -> None:
        file = volume_file(self._site, volume.id)
        try:
            require_room(self._site)
            async with sparse_files.new_file(file, volume.settings.size_gib << 30) as draft:
                if volume.snapshot_id:
                    await self._snapshots.fill(volume.snapshot_id, draft)
        except OSError as error:
            await self._report(volume, state="error", problem=f"It could not be made. {error}")
        else:
            await self._report(volume, state="ready")

    async def _modify(self, volume: Volume) -> Outcome | None:
        """What it waits for, if anything."""
        assert volume.modification
        file, failure = volume_file(self._site, volume.id), None
        grow = stretched_files.grow if stretched_files.is_stretched(file) else sparse_files.grow
        try:
            await asyncio.to_thread(grow, file, volume.settings.size_gib << 30)
        except OSError as error:
            failure = f"The host cannot give it {volume.settings.size_gib} GiB: {error.strerror}."
        if host_id := remote_host(self._database.read(), volume):
            await self._exports.announce_size(volume.id)
            if _shows_less(tx := self._database.read(), volume) and not is_lost(tx, host_id):
                return Outcome(f"{host_label(tx, host_id)} to show its instance the new size")
        elif volume.attachment and (plug := granted_plug(self._database.read(), volume)):
            await self._driver.plug(volume.attachment.instance_id, plug)
        number = volume.modification.number
        await self._report(
            volume, modification=number, modified=now(), modification_failure=failure
        )
        return None

    async def _serve(self, volume: Volume, attachment: Attachment, host_id: str) -> Outcome:
        """To an instance on that other host, which says how far the attachment is."""
        if self._status(volume).epoch != attachment.epoch:
            await self._report(volume, epoch=attachment.epoch, attachment="attaching")
        try:
            await self._exports.grant(volume)
        except Exception as error:
            await self._report(volume, problem=f"It cannot be attached. {error}")
            raise
        connection = connection_of(self._database.read(), volume)
        if connection and connection.attachment == "attached":
            await self._report(volume, attachment="attached", problem=None)
            return SETTLED
        await self._report(volume, problem=None)
        return Outcome(f"{host_label(self._database.read(), host_id)} to connect to it")

    async def _attach(self, volume: Volume, attachment: Attachment) -> None:
        holder = attachment if rack_of(self._database.read()) else None
        if self._status(volume).epoch != attachment.epoch:
            await self._report(
                volume, epoch=attachment.epoch, attachment="attaching", holder=holder
            )
        plug = granted_plug(self._database.read(), volume)
        assert plug
        try:
            await self._driver.plug(attachment.instance_id, plug)
        except Exception as error:
            await self._report(volume, problem=f"It cannot be attached. {error}")
            raise
        await self._report(volume, attachment="attached", problem=None, holder=holder)

    async def _detach(self, volume: Volume, attachment: Attachment) -> Outcome:
        tx = self._database.read()
        force = attachment.desired == "forced off"
        if host_id := remote_host(tx, volume):
            connection = connection_of(tx, volume)
            given_up = is_lost(tx, host_id) or (force and not is_up(tx, host_id))
            if connection and connection.attachment != "detached" and not given_up:
                if connection.attachment == "busy":
                    return await self._busy(volume, attachment)
                return Outcome(f"{host_label(tx, host_id)} to let go of it")
            await self._exports.revoke(volume.id)
        elif (plug := granted_plug(tx, volume)) and not await self._driver.unplug(
            attachment.instance_id, plug, force=force
        ):
            return await self._busy(volume, attachment)
        self._refused_since.pop(volume.id, None)
        await self._report(volume, epoch=attachment.epoch, attachment="detached", holder=None)
        return SETTLED

    async def _busy(self, volume: Volume, attachment: Attachment) -> Outcome:
        since = self._refused_since.setdefault(volume.id, time.monotonic())
        if time.monotonic() - since > BUSY_AFTER_SECONDS:
            await self._report(volume, attachment="busy")
        return Outcome(attachment.awaited, BUSY_RECHECK_SECONDS)

    def _status(self, volume: Volume) -> VolumeStatus:
        return status_of(self._database.read(), volume)

    async def _report(self, volume: Volume, **changes: Any) -> None:
        await self._database.transact(lambda tx: tx.update(status_of(tx, volume), **changes))


def _shows_less(tx: Transaction, volume: Volume) -> bool:
    connection, export = connection_of(tx, volume), tx.get(VolumeExport, volume.id)
    return bool(connection and export and connection.connected and connection.size < export.size)


def _adopt(tx: Transaction, site: Site, id: str) -> Volume | None:
    """The volume, if there is anything to do for it. It then has a status."""
    volume = tx.get(Volume, id)
    if volume is None or not is_here(site, volume):
        return None
    if volume.deleting and not tx.get(VolumeStatus, id):
        return None
    tx.put(status_of(tx, volume))
    return volume
