"""Hosts that have only volumes: their own reconcilers, NBD sandboxes and loop devices.

They share one store and one network namespace, each with an address on loopback. A machine is
no more than a range of loop devices.
"""

import asyncio
from contextlib import AsyncExitStack, contextmanager

from marram.cloud.ec2.records import Instance
from marram.cloud.hosts import HostStatus
from marram.cloud.installation import Host
from marram.cloud.reconciling import reconciling
from marram.cloud.record import now
from marram.host.nbd_sandboxes import stop_all
from marram.host.sandboxes import Sandboxes
from marram.host.site import Site
from marram.host.volume_files import copy_data, volume_file
from marram.host.volumes import volume_reconcilers
from marram.images.cache import Cache
from tests.support.ec2 import run, wait
from tests.support.installation import CACHE
from tests.support.installation import run as run_program


class LoopDriver:
    def __init__(self, site):
        self._site, self._runc = site, Sandboxes(site).runc
        self.machines = {}

    async def plug(self, id, plug):
        self.machines[id] = loops = self._runc.claim_loops(id)
        if device := loops.find(plug.volume_id):
            await asyncio.to_thread(device.resize, plug.size)
        else:
            file = volume_file(self._site, plug.volume_id)
            await asyncio.to_thread(loops.bind, plug.volume_id, file, plug.size)

    async def unplug(self, id, plug, *, force):
        loops = self.machines.get(id)
        return not loops or await asyncio.to_thread(loops.unbind, plug.volume_id, force=force)

    async def mend(self, id):
        """It never holds a machine."""

    async def snapshot(self, id, plug, target):
        await copy_data(self._site, plug.volume_id, target)


class VolumeHost:
    def __init__(self, cloud, folder, number, zone):
        self.cloud, self.id, self.address = cloud, f"host-{number}", f"127.7.0.{number}"
        self.site = Site(folder / self.id, Cache(CACHE), self.id)
        self.site.state.mkdir()
        self._driver, self._service = LoopDriver(self.site), AsyncExitStack()
        size = {"memory_mib": 1 << 16, "reserved_fraction": 0.25}
        record = Host(id=self.id, name=f"h{number}", address=self.address, zone=zone, **size)
        cloud.transact(lambda tx: tx.put(record))
        self.start()

    def start(self):
        async def on_loop():
            reconcilers = volume_reconcilers(self.cloud.database, self.site, self._driver)
            running = reconciling(self.cloud.database, reconcilers)
            self.queues = await self._service.enter_async_context(running)

        self.cloud.call(on_loop())

    def stop(self):
        """Its service alone."""
        self.cloud.call(self._service.aclose())

    def kill(self):
        self.stop()
        self.cloud.call(stop_all(Sandboxes(self.site), grace_seconds=0))
        for loops in self._driver.machines.values():
            loops.release()
        self._driver.machines.clear()

    def seems(self, state):
        """To the leader."""
        status = HostStatus(id=self.id, owner=Host.key_of(self.id), state=state, since=now())
        self.cloud.transact(lambda tx: tx.put(status))

    def change(self, **changes):
        self.cloud.transact(lambda tx: tx.update(tx.require(Host, self.id), **changes))

    @contextmanager
    def cut_off(self):
        """From the hosts whose volumes it has, or who have its own."""
        rules = f"ip daddr {self.address} drop; ip saddr {self.address} drop;"
        chain = f"chain input {{ type filter hook input priority 0; {rules} }}"
        run_program("nft", "-f", "-", input=f"table ip volume_hosts {{\n{chain}\n}}")
        try:
            yield
        finally:
            run_program("nft", "delete", "table", "ip", "volume_hosts")

    def launch(self, ec2, subnet):
        id = run(ec2, SubnetId=subnet)[0]["InstanceId"]
        self.cloud.transact(lambda tx: tx.update(tx.require(Instance, id), host_id=self.id))
        return wait(ec2, "instance_running", id)["InstanceId"]

    def device(self, instance_id, disk):
        loops = self._driver.machines.get(instance_id)
        device = loops and loops.find(disk.id)
        return device.node if device else None

    def leftovers(self):
        state = self.site.state
        return sorted(each.name for each in (*state.glob("volumes/*"), *state.glob("sandboxes/*")))

    def waits(self):
        return " ".join(self.queues[0].waits.values())
