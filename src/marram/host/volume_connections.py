"""Gives this host's instances the volumes that other hosts keep.

A connection that breaks is never resumed, since writes that were not yet flushed may be lost. The
instance gets a new device on a new connection, and is rebooted if it still holds the old one.
"""

from typing import Any

import structlog

from marram.cloud.database import Database
from marram.cloud.ec2.instances import reboot_if_running
from marram.cloud.ec2.records import Instance
from marram.cloud.ec2.volume_attachments import device_name
from marram.cloud.ec2.volume_links import (
    VolumeConnection,
    VolumeExport,
    connection_of,
    export_for,
    remote_host,
)
from marram.cloud.ec2.volume_records import Attachment, Volume
from marram.cloud.ec2.volumes import status_of
from marram.cloud.hosts import host_label, is_up
from marram.cloud.record import new_id
from marram.cloud.transaction import Transaction
from marram.host.machines import Driver, Plug
from marram.host.nbd_clients import NbdClients
from marram.host.site import Site
from marram.reconcile.queue import SETTLED, Outcome

BROKEN = "The connection to its host broke, so its instance's reads and writes fail."
BUSY_RECHECK_SECONDS = 0.25
"""Nothing announces that a guest has let go of a device."""

log = structlog.get_logger()


class VolumeConnections:
    def __init__(self, database: Database, site: Site, driver: Driver) -> None:
        self._database = database
        self._site = site
        self._driver = driver
        self.clients = NbdClients(site)

    async def reconcile(self, id: str) -> Outcome:
        held, wanted = self.clients.attachment(id), self._wanted(self._database.read(), id)
        if self.clients.exists(id) and not _is_same(held, wanted):
            await self._take_away(id)
        if wanted is None:
            return SETTLED
        if wanted.desired != "attached":
            return await self._detach(id, wanted)
        running = await self.clients.ticket(id)
        connection = await self._database.transact(lambda tx: self._ask(tx, id, wanted, running))
        if connection is None:
            return SETTLED
        tx = self._database.read()
        host_id, export = tx.require(Volume, id).host_id, export_for(tx, connection)
        if export is None or not (connection.connected or is_up(tx, host_id)):
            await self.clients.disconnect(id)
            if self.clients.exists(id):
                # A growth pauses the guest, and is cut short if the data's host dies meanwhile.
                await self._driver.mend(wanted.instance_id)
            return Outcome(f"its host, {host_label(tx, host_id)}, to serve it")
        try:
            if connection.connected or await self._connect(connection, wanted, export):
                await self._driver.plug(wanted.instance_id, _plug(id, wanted, export.size))
                await self._report(
                    connection, attachment="attached", size=export.size, problem=None
                )
        except Exception as error:
            await self._report(connection, problem=f"It cannot be attached. {error}")
            raise
        return SETTLED

    def _wanted(self, tx: Transaction, id: str) -> Attachment | None:
        """The attachment to an instance here that the volume's host has granted, if any."""
        volume = tx.get(Volume, id)
        if not (volume and volume.attachment) or remote_host(tx, volume) != self._site.host_id:
            return None
        status = status_of(tx, volume)
        granted = status.epoch == volume.attachment.epoch and status.attachment != "detached"
        return volume.attachment if granted and status.state == "ready" else None

    def _ask(
        self, tx: Transaction, id: str, attachment: Attachment, running: str | None
    ) -> VolumeConnection | None:
        """With a new ticket if the last one's connection has broken."""
        if self._wanted(tx, id) != attachment:
            return None
        volume, ticket = tx.require(Volume, id), new_id("ticket")
        if (connection := connection_of(tx, volume)) is None:
            here, epoch = self._site.host_id, attachment.epoch
            return tx.put(
                VolumeConnection(id=id, owner=volume.key, host_id=here, epoch=epoch, ticket=ticket)
            )
        if connection.connected and not (
            running == connection.ticket and export_for(tx, connection)
        ):
            return tx.update(connection, ticket=ticket, connected=False, problem=BROKEN)
        return connection

    async def _connect(
        self, connection: VolumeConnection, attachment: Attachment, export: VolumeExport
    ) -> bool:
        await self.clients.connect(export, attachment)
        instance_id, plug = attachment.instance_id, _plug(export.id, attachment)
        if connection.problem and not await self._driver.unplug(instance_id, plug, force=False):
            log.warning("rebooting a machine that holds a broken volume", id=instance_id)
            # The machine's next boot waits for the volume.
            await self._database.transact(
                lambda tx: reboot_if_running(tx, tx.require(Instance, instance_id))
            )
            await self._driver.unplug(instance_id, plug, force=True)
        return await self._report(connection, connected=True)

    async def _detach(self, id: str, attachment: Attachment) -> Outcome:
        tx = self._database.read()
        connection = connection_of(tx, tx.require(Volume, id))
        if connection and self.clients.exists(id) and attachment.desired == "detached":
            plug = _plug(id, attachment)
            if not await self._driver.unplug(attachment.instance_id, plug, force=False):
                await self._report(connection, attachment="busy")
                return Outcome(attachment.awaited, BUSY_RECHECK_SECONDS)
        await self._take_away(id)
        if connection:
            await self._report(connection, attachment="detached", connected=False, problem=None)
        return SETTLED

    async def _take_away(self, id: str) -> None:
        # First, since a driver waits for the I/O that is under way.
        await self.clients.disconnect(id)
        if held := self.clients.attachment(id):
            await self._driver.unplug(held.instance_id, _plug(id, held), force=True)
        await self.clients.remove(id)

    async def _report(self, connection: VolumeConnection, **changes: Any) -> bool:
        """Whether it is still the one that is recorded."""

        def write(tx: Transaction) -> bool:
            found = tx.get(VolumeConnection, connection.id)
            return bool(found and found.ticket == connection.ticket and tx.update(found, **changes))

        return await self._database.transact(write)


def _is_same(one: Attachment | None, other: Attachment | None) -> bool:
    """A volume that a cluster's restore makes again counts its epochs afresh."""
    return bool(one and other and (one.epoch, one.created) == (other.epoch, other.created))


def _plug(id: str, attachment: Attachment, size: int | None = None) -> Plug:
    return Plug(id, device_name(attachment.device), size)
