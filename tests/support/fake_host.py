"""Stands in for a host: it reports machines as their instances want them, and runs nothing."""

from marram.cloud.ec2.records import Instance, Machine
from marram.cloud.reconciling import Reconciler
from marram.controllers.volumes import volume_reconcilers
from marram.host import volumes as host_volumes
from marram.host.site import Site
from marram.host.volume_files import copy_data
from marram.reconcile.queue import SETTLED


def fake_machines(database):
    def report(tx, id):
        instance, machine = tx.get(Instance, id), tx.get(Machine, id)
        if instance is None or instance.desired == "terminated":
            if machine:
                tx.delete(machine)
            return SETTLED
        seen = {"state": instance.desired, "starts": instance.starts}
        tx.update(machine or Machine(id=id, **seen), **seen)
        return SETTLED

    return Reconciler(
        "fake machines", Instance, lambda id: database.transact(lambda tx: report(tx, id))
    )


class FakeVolumeDriver:
    """Under the host's own volume reconcilers: the files are real, and the devices are not."""

    def __init__(self, site):
        self.site, self.plugged, self.in_use, self.fault = site, {}, set(), None

    async def plug(self, id, plug):
        if self.fault:
            raise self.fault
        self.plugged[plug.volume_id] = id, plug.device

    async def unplug(self, id, plug, *, force):
        if plug.volume_id in self.in_use and not force:
            return False
        self.plugged.pop(plug.volume_id, None)
        return True

    async def mend(self, id):
        """It never holds a machine."""

    async def snapshot(self, id, plug, target):
        if self.fault:
            raise self.fault
        await copy_data(self.site, plug.volume_id, target)


def run_volumes(cloud, folder):
    driver = FakeVolumeDriver(Site(folder, cache=None))
    on_host = host_volumes.volume_reconcilers(cloud.database, driver.site, driver)
    cloud.start([*on_host, *volume_reconcilers(cloud.database)])
    return driver
