import pytest

from marram.cloud.ec2.records import Instance, Machine
from marram.cloud.rack import found_rack
from marram.cloud.reconciling import Reconciler
from marram.host.gating import Workloads
from marram.host.site import Site
from marram.reconcile.queue import SETTLED

SIZE = {"instance_type": "t3.small", "cpus": 1, "memory_mib": 1, "kubernetes": "1.34"}
PLACE = {"image_id": "ami", "zone": "a", "interface_id": "eni", "hostname": "ip"}


class Scene:
    def __init__(self, cloud, folder):
        self.cloud, self.seen, self.cleared = cloud, [], []
        (folder / "sandboxes/i-1").mkdir(parents=True)
        reconciler = Reconciler("machines", Instance, self._reconcile)
        site = Site(folder, None, "here")
        self.workloads = Workloads(cloud.database, site, reconciler, Machine, self._clear, "i-*")

    async def _reconcile(self, id):
        self.seen.append(id)
        return SETTLED

    async def _clear(self, id):
        self.cleared.append(id)


@pytest.mark.parametrize(
    ("host_id", "desired", "observed", "reconciled", "cleared"),
    [
        ("here", "running", True, True, False),
        ("here", "stopped", False, True, False),
        ("here", "terminated", True, True, False),
        ("here", "terminated", False, True, True),
        ("there", "running", True, False, True),
    ],
)
def test_a_host_acts_on_its_own_and_clears_what_it_has_lost(
    cloud, tmp_path, host_id, desired, observed, reconciled, cleared
):
    def arrange(tx):
        found_rack(tx, 7440)
        tx.put(Instance(id="i-1", host_id=host_id, desired=desired, **SIZE, **PLACE))
        if observed:
            tx.put(Machine(id="i-1", state="running", starts=1))

    cloud.transact(arrange)
    scene = Scene(cloud, tmp_path)
    cloud.call(scene.workloads.gated().reconcile("i-1"))
    assert (bool(scene.seen), bool(scene.cleared)) == (reconciled, cleared)


def test_only_in_a_rack_is_a_machine_with_no_record_cleared(cloud, tmp_path):
    scene = Scene(cloud, tmp_path)
    cloud.call(scene.workloads.clear_stale())
    assert scene.cleared == []
    cloud.transact(lambda tx: found_rack(tx, 7440))
    cloud.call(scene.workloads.clear_stale())
    assert scene.cleared == ["i-1"]


def test_a_new_machine_waits_until_no_stale_one_is_left(cloud, tmp_path):
    def arrange(tx):
        found_rack(tx, 7440)
        tx.put(Instance(id="i-1", host_id="here", desired="terminated", **SIZE, **PLACE))
        tx.put(Instance(id="i-2", host_id="here", driver="vm", **SIZE, **PLACE))
        tx.put(Instance(id="i-3", host_id="here", **SIZE, **PLACE))
        tx.put(Machine(id="i-3", state="running", starts=1))

    cloud.transact(arrange)
    scene = Scene(cloud, tmp_path)
    reconcile = scene.workloads.gated().reconcile
    assert "removal of i-1" in cloud.call(reconcile("i-2")).waiting_for
    cloud.call(reconcile("i-3"))
    assert scene.seen == ["i-3"]
    (tmp_path / "sandboxes/i-1").rmdir()
    cloud.call(reconcile("i-2"))
    assert scene.seen == ["i-3", "i-2"]
