"""`marram cluster stop`, `start`, `snapshot` and `restore`, on stand-ins. The files are real."""

from datetime import timedelta

import pytest

from marram.cli import cluster_life as commands
from marram.cloud.ec2.records import Instance
from marram.cloud.ec2.volume_records import Snapshot, Volume
from marram.cloud.eks.records import Cluster
from marram.cloud.eks.restores import REVISIONS_APART, RestoreStatus
from marram.cloud.eks.snapshots import ClusterSnapshot
from marram.cloud.eks.stopping import ClusterStop
from marram.cloud.installation import Host, Installation
from marram.cloud.placement import reserved_mib
from marram.cloud.record import now
from marram.controllers import cluster_restores, cluster_stops
from marram.daemon.errors import UserError
from marram.host import volume_files, volumes
from marram.host.cluster_snapshots import etcd_file
from marram.host.volume_files import digest_of, volume_file, volumes_folder
from tests.support.cloud import refused
from tests.support.fake_etcd import run_etcd
from tests.support.fake_host import FakeVolumeDriver


class Life:
    def __init__(self, site, folder):
        self.site, self.cloud = site, site.cloud
        self.etcd = run_etcd(self.cloud, folder)
        self.host = self.etcd.site
        driver = FakeVolumeDriver(self.host)
        self.cloud.start(volumes.volume_reconcilers(self.cloud.database, self.host, driver))
        site.active_cluster()

    def ask(self, action, name="demo", **arguments):
        return self.cloud.admin(action, cluster=name, region=self.cloud.region, **arguments)

    def snapshots(self):
        return self.ask("ListClusterSnapshots")

    def take(self, **options):
        commands.take("demo", **options)
        return self.snapshots()[-1]["id"]

    def restore(self, id, **options):
        commands.restore("demo", id, yes=True, **options)
        return self.ask("DescribeClusterRestore")

    def phase(self):
        return self.ask("DescribeClusterStop")["phase"]

    def issue(self):
        return " ".join(each["message"] for each in self.site.cluster()["health"]["issues"])

    def reserved(self):
        return self.cloud.read(lambda tx: reserved_mib(tx, tx.find(Host)))

    def new_volume(self, text):
        """As a claim's is made."""
        tags = {"CSIVolumeName": "pvc-1", "kubernetes.io/cluster/demo": "owned"}
        id = self.site.ec2.create_volume(AvailabilityZone="us-east-1a", Size=1)["VolumeId"]
        self.cloud.transact(lambda tx: tx.update(tx.require(Volume, id), tags=tags))
        self.site.until(lambda: self.volume(id)["State"] == "available")
        self.write(id, text)
        self.etcd.data["volume_ids"].append(id)
        return id

    def volume(self, id):
        return self.site.ec2.describe_volumes(VolumeIds=[id])["Volumes"][0]

    def write(self, id, text):
        with volume_file(self.host, id).open("r+b") as file:
            file.write(text.ljust(16).encode())

    def read(self, id):
        with volume_file(self.host, id).open("rb") as file:
            return file.read(16).decode().strip()


@pytest.fixture
def life(site, tmp_path, monkeypatch):
    life = Life(site, tmp_path)
    monkeypatch.setattr(commands, "ask", life.ask)
    for module in (commands, cluster_stops, cluster_restores):
        monkeypatch.setattr(module, "POLL_SECONDS", 0.005)
    return life


def test_a_start_needs_room_and_believes_only_kubelets_that_have_spoken_since(site, life):
    site.active_group()
    ids, reserved = [each.id for each in site.instances()], life.reserved()
    commands.stop("demo")
    assert life.reserved() == 0
    assert site.cluster()["status"] == "ACTIVE"
    assert "stopped. `marram cluster start demo`" in life.issue()
    with refused("ResourceInUseException", "while it is stopped"):
        site.create_group("more")

    site.change(Host, memory_mib=int(reserved) - 1)
    with pytest.raises(UserError, match=f"Cannot start .* reserve {reserved:.0f} MiB"):
        life.ask("StartCluster")
    # The room may also go just after the start was accepted.
    site.change(ClusterStop, phase="starting")
    site.until(lambda: "waits for capacity. No host has room" in life.issue())
    assert life.reserved() == 0

    site.host.nodes_join = False
    site.change(Host, memory_mib=int(reserved))
    for instance in sorted(site.instances(), key=lambda each: each.id):
        site.until(lambda: f"its node {instance.id} to be Ready" in life.issue())  # noqa: B023
        assert site.group()["status"] == "ACTIVE"
        site.register(instance)
    site.until(lambda: life.phase() == "running")
    assert ([each.id for each in site.instances()], life.reserved()) == (ids, reserved)
    assert life.issue() == ""


def test_a_start_that_runs_out_of_time_says_for_what(site, life, monkeypatch):
    commands.stop("demo")
    site.kube().outage = "It is down."
    monkeypatch.setattr(cluster_stops, "START_PATIENCE", timedelta(seconds=0.02))
    with pytest.raises(UserError, match=r"not come back whole.* for its API server"):
        commands.start("demo")


def test_a_stopped_cluster_is_deleted_with_its_snapshots_and_without_its_volumes(site, life):
    site.active_group()
    volume = life.new_volume("kept")
    commands.stop("demo")
    life.take()
    (copy,) = site.ec2.describe_snapshots()["Snapshots"]
    with refused("InvalidSnapshot.InUse", "marram cluster snapshot delete"):
        site.ec2.delete_snapshot(SnapshotId=copy["SnapshotId"])
    site.delete_group()
    site.delete_cluster()
    files = [each for each in life.host.state.rglob("*") if each.suffix in (".raw", ".db")]
    assert [each.stem for each in files if each.parent != life.host.state] == [volume]


def test_a_restore_brings_volumes_back_under_their_ids_and_can_be_undone(site, life):
    site.active_group()
    changed, deleted, released = map(life.new_volume, ("first", "precious", "old use"))
    snapshot = life.take()
    node = site.record(Instance, zone="us-east-1a")
    site.ec2.attach_volume(VolumeId=changed, InstanceId=node.id, Device="/dev/xvdba")
    site.ec2.modify_volume(VolumeId=changed, Size=2)
    site.ec2.delete_volume(VolumeId=deleted)
    life.write(changed, "second")
    life.write(released, "new use")
    life.etcd.data["volume_ids"] = [changed]
    newer = life.new_volume("later")
    site.kube().put_node("forgotten", "aws:///us-east-1a/i-0123456789abcdef0")

    restore = life.restore(snapshot)
    assert list(map(life.read, (changed, deleted, released))) == ["first", "precious", "old use"]
    assert restore["notes"] == [f"{newer} is newer than the snapshot, and is kept with no claim."]
    assert [life.volume(id)["State"] for id in (changed, deleted, newer)] == ["available"] * 3
    assert volume_file(life.host, changed).stat().st_size == 2 << 30
    assert life.volume(deleted)["Tags"] == life.volume(changed)["Tags"]
    assert life.etcd.data["revision"] == REVISIONS_APART
    assert set(site.kube().nodes) == {each.hostname for each in site.instances()}

    life.restore(restore["undo_snapshot_id"])
    assert list(map(life.read, (changed, released, newer))) == ["second", "new use", "later"]
    assert life.etcd.data == {"revision": 2 * REVISIONS_APART, "volume_ids": [changed, newer]}


def test_a_restore_that_cannot_be_done_changes_nothing(site, life, monkeypatch):
    volume = life.new_volume("first")
    snapshot = life.take()
    life.write(volume, "second")
    stops = []
    site.cloud.database.listeners.append(lambda c: "cluster-stop/" in c.key and stops.append(c))

    def is_refused(cause):
        with pytest.raises(UserError, match=cause):
            life.restore(snapshot)
        site.until(lambda: life.phase() == "running" and not site.record(RestoreStatus))
        assert (life.read(volume), life.etcd.data["revision"]) == ("second", 7)
        assert not life.etcd.unpacked and not list(volumes_folder(life.host).glob("restore-*"))

    copy = site.record(Snapshot).id
    life.write(copy, "frist")
    is_refused(f"damaged: its copy of {volume}, .* checksum")
    life.write(copy, "first")
    aside = etcd_file(life.host, snapshot).rename(life.host.state / "aside")
    is_refused("damaged: its copy of etcd, .* is missing")
    aside.rename(etcd_file(life.host, snapshot))
    with monkeypatch.context() as patch:
        patch.setattr(volume_files, "RESERVE_MIB", 2**40)
        is_refused("disk is full")
    for version in ("1.32", "1.35"):
        site.change(ClusterSnapshot, version=version)
        is_refused(f"is of Kubernetes {version}, and the cluster has 1.34")
    site.change(ClusterSnapshot, version="1.33")
    assert not stops

    life.etcd.faults["save"] = "Its pages are torn."
    is_refused("Its pages are torn. .* --no-snapshot")
    assert life.restore(snapshot, snapshot=False)["undo_snapshot_id"] is None
    assert life.read(volume) == "first"


def test_an_empty_id_is_not_taken_for_the_latest_snapshot(life):
    volume = life.new_volume("first")
    life.take()
    life.write(volume, "second")
    with pytest.raises(UserError, match="has no snapshot ''"):
        life.restore("")
    assert life.read(volume) == "second"
    life.restore(None)
    assert life.read(volume) == "first"


def test_a_volume_that_another_instance_has_now_is_not_overwritten(site, life):
    site.active_group(size=1)
    volume = life.new_volume("first")
    snapshot = life.take()
    (node,) = site.instances()
    launched = site.ec2.run_instances(
        ImageId=node.image_id, SubnetId=site.subnets[0], MinCount=1, MaxCount=1
    )["Instances"][0]["InstanceId"]
    site.until(lambda: site.cloud.records().get(f"machine/{launched}"))
    site.ec2.attach_volume(VolumeId=volume, InstanceId=launched, Device="/dev/sdf")
    with pytest.raises(UserError, match=f"{volume} is attached to {launched}, which is not"):
        life.restore(snapshot)

    without = life.take(volumes=False)
    life.write(volume, "second")
    assert "which keeps the data that it has now" in life.restore(without)["notes"][0]
    assert (life.read(volume), life.volume(volume)["State"]) == ("second", "in-use")


def test_the_schedule_keeps_the_latest_good_snapshots_and_none_of_the_users(site, life):
    own = life.take()
    site.change(Installation, snapshots_kept=2)

    def hours_pass(state):
        def age(tx):
            for each in (*tx.all(Cluster), *tx.all(ClusterSnapshot)):
                tx.update(each, created=each.created - timedelta(hours=6))

        since = now()
        site.cloud.transact(age)
        site.until(lambda: (s := site.cloud.read(newest)).created > since and s.state == state)
        return life.snapshots()[-1]["id"]

    def newest(tx):
        return tx.all(ClusterSnapshot)[-1]

    def are_kept(*ids):
        site.until(lambda: [each["id"] for each in life.snapshots()] == [own, *ids])

    are_kept()
    _, second, third = (hours_pass("completed") for _ in range(3))
    are_kept(second, third)
    life.etcd.faults["save"] = "There is no room."
    hours_pass("failed")
    are_kept(second, third, hours_pass("failed"))
    life.etcd.faults.clear()
    are_kept(third, fourth := hours_pass("completed"))
    commands.delete("demo", own, yes=True)
    folder = etcd_file(life.host, own).parent
    site.until(lambda: {each.stem for each in folder.iterdir()} == {third, fourth})


def test_a_checksum_tells_places_and_sizes_apart_but_not_holes_from_zeroes(tmp_path):
    def digest(*, place=70_000, size=300_000, dense=False):
        with (path := tmp_path / "file").open("wb") as file:
            file.write(bytes(size if dense else 0))
            file.truncate(size)
            file.seek(place)
            file.write(b"x")
        return digest_of(path)

    assert digest() == digest(dense=True)
    assert len({digest(), digest(place=70_000 + 65_536), digest(size=300_001)}) == 3
