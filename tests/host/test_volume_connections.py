"""A virtual machine's volume on another host, with stand-ins for the NBD client and for QEMU."""

from contextlib import asynccontextmanager
from unittest.mock import AsyncMock, Mock

import pytest

from marram.cloud.ec2.records import Instance
from marram.cloud.ec2.volume_links import VolumeConnection, VolumeExport
from marram.cloud.ec2.volume_records import Attachment, Volume, VolumeSettings, VolumeStatus
from marram.cloud.rack import found_rack
from marram.cloud.record import now
from marram.host.site import Site
from marram.host.virtual_machine import VirtualDriver
from marram.host.virtual_volumes import QemuVolumes
from marram.host.volume_connections import VolumeConnections
from marram.linux.qmp import Refused
from tests.host.test_gating import PLACE, SIZE

ID, GIB = "vol-1", 1 << 30


class Qemu:
    """Its volume's host has died, so a pause waits for I/O until that fails."""

    def __init__(self):
        self.paused = self.has_failed = False
        self.nodes = {"disk-1": GIB, f"{ID}-1": 1 << 40}

    async def __call__(self, command, arguments=None, files=()):
        match command:
            case "stop" | "cont":
                self.paused = command == "stop"
                if not self.has_failed:
                    raise TimeoutError("QEMU did not answer stop.")
            case "blockdev-reopen":
                raise Refused("Error flushing drive")
            case "blockdev-add":
                self.nodes[arguments["node-name"]] = 2 * GIB
            case "blockdev-del":
                del self.nodes[arguments["node-name"]]
            case "query-named-block-nodes":
                nodes = self.nodes.items()
                return [{"node-name": n, "image": {"virtual-size": size}} for n, size in nodes]
        return {"query-status": {"status": "paused"}, "add-fd": {"fdset-id": 0}}.get(command, [])

    @asynccontextmanager
    async def volumes(self, id):
        yield QemuVolumes(self)


def test_a_guest_goes_on_when_its_volumes_host_dies_during_a_growth(cloud, tmp_path):
    attachment = Attachment(instance_id="i-1", device="/dev/sdf", epoch=1, created=now())

    def arrange(tx):
        found_rack(tx, 7440)
        tx.put(Instance(id="i-1", host_id="here", driver="vm", **SIZE, **PLACE))
        settings = VolumeSettings(type="gp3", size_gib=2)
        tx.put(Volume(id=ID, host_id="there", zone="a", settings=settings, attachment=attachment))
        tx.put(VolumeStatus(id=ID, state="ready", epoch=1, attachment="attached"))
        tx.put(VolumeConnection(id=ID, host_id="here", epoch=1, ticket="t", connected=True))
        server = {"address": "192.0.2.1", "port": 1, "tls_key": "", "listening": True}
        tx.put(VolumeExport(id=ID, host_id="there", ticket="t", size=2 * GIB, **server))

    cloud.transact(arrange)
    site, qemu = Site(tmp_path, None, "here"), Qemu()
    driver = VirtualDriver(cloud.database, site, None, None, None)
    driver._volumes = qemu.volumes
    connections = VolumeConnections(cloud.database, site, driver)
    connections.clients = client = Mock(ticket=AsyncMock(return_value="t"), disconnect=AsyncMock())
    client.attachment.return_value = attachment

    with pytest.raises(TimeoutError):
        cloud.call(connections.reconcile(ID))
    assert qemu.paused

    qemu.has_failed, client.ticket.return_value = True, None
    with pytest.raises(Refused, match="flushing"):
        cloud.call(connections.reconcile(ID))
    assert not qemu.paused
    assert "to serve it" in cloud.call(connections.reconcile(ID)).waiting_for
