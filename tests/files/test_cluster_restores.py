"""A cluster's snapshot and its restore, with their parts on several hosts."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from marram.cloud.ec2.volume_records import Snapshot, Volume
from marram.cloud.eks.restores import REVISIONS_APART, ClusterRestore
from marram.cloud.eks.snapshots import ClusterSnapshot
from marram.cloud.files.records import begin_move
from marram.daemon.errors import UserError
from marram.host.volumes import Volumes
from tests.support.volumes import soon


def test_each_host_unpacks_its_share_from_wherever_the_parts_have_moved(life):
    a, b, c = life.hosts
    near, far, deleted = (life.new_volume(host, f"on {host.name}") for host in (a, b, c))
    snapshot = life.take()
    assert [len(host.files("cluster-snapshots/*")) for host in life.hosts] == [1, 0, 0]
    for host, disk in ((a, near), (b, far)):
        life.write(host, disk, "changed")
    deleted.delete()
    life.cloud.transact(
        lambda tx: [
            begin_move(tx, each, b.id) for each in tx.all(Snapshot) + tx.all(ClusterSnapshot)
        ]
    )
    parts = ("cluster-snapshots/*", "volumes/snap-*")
    soon(lambda: not any(host.files(each) for host in (a, c) for each in parts))
    c.remove()

    life.restore(snapshot)
    assert life.etcd.data["revision"] == REVISIONS_APART
    home = life.cloud.read(lambda tx: tx.require(Volume, deleted.id).host_id)
    (heir,) = (host for host in (a, b) if host.id == home)
    found = [life.read(*each) for each in ((a, near), (b, far), (heir, deleted))]
    assert found == ["on a", "on b", "on c"]
    soon(lambda: not a.files("volumes/restore-*") + b.files("volumes/restore-*"))


def test_a_restore_that_needs_a_host_which_is_down_changes_nothing(life):
    _, b, _ = life.hosts
    far = life.new_volume(b, "first")
    snapshot = life.take()
    life.write(b, far, "second")
    b.stop("silent")
    with pytest.raises(UserError, match=r"The host b is down.* as it was"):
        life.restore(snapshot)
    b.start()
    assert (life.read(b, far), life.etcd.data["revision"]) == ("second", 7)
    life.restore(snapshot)
    assert life.read(b, far) == "first"


def test_damage_to_another_hosts_share_refuses_the_whole_restore(life):
    _, b, _ = life.hosts
    life.new_volume(b, "first")
    snapshot = life.take()
    (copy,) = b.site.state.glob("volumes/snap-*")
    with copy.open("r+b") as file:
        file.write(b"x")
    with pytest.raises(UserError, match=r"The snapshot is damaged.* as it was"):
        life.restore(snapshot)
    assert life.etcd.data["revision"] == 7


def test_a_snapshot_fails_when_its_only_copy_of_etcd_is_removed_with_its_host(life):
    a, _, _ = life.hosts
    id = life.take()
    a.remove()
    soon(lambda: life.cloud.read(lambda tx: tx.require(ClusterSnapshot, id).state) == "failed")
    assert "which has been removed" in life.ask("ListClusterSnapshots")[-1]["problem"]


def test_a_restore_fails_when_a_volumes_host_is_lost_while_the_data_is_replaced(life, monkeypatch):
    _, b, _ = life.hosts
    kept, deleted = life.new_volume(b, "first"), life.new_volume(b, "gone")
    snapshot = life.take()
    life.write(b, kept, "second")
    deleted.delete()
    keep = Volumes._keep

    async def hang_at_a_restore(volumes, volume):
        if volume.restore_id:
            await asyncio.Event().wait()
        return await keep(volumes, volume)

    def awaited():
        restore = life.cloud.read(lambda tx: tx.find(ClusterRestore))
        return restore.waiting_for if restore else ""

    with ThreadPoolExecutor(1) as pool, monkeypatch.context() as dying:
        dying.setattr(Volumes, "_keep", hang_at_a_restore)
        restoring = pool.submit(life.restore, snapshot)
        soon(lambda: "to put the data of vol-" in awaited())
        b.stop("lost")
        with pytest.raises(UserError, match=r"The host b was lost.* Restore it again"):
            restoring.result()

    b.start()
    soon(lambda: not b.files("volumes/restore-*"))
    soon(lambda: life.cloud.read(lambda tx: tx.get(Volume, deleted.id)) is None)
    assert life.read(b, kept) == "second"
    life.restore(snapshot)
    assert (life.read(b, kept), life.read(b, deleted)) == ("first", "gone")
