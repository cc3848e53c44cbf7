"""Volumes with real data, on plain instances."""

import shutil
from pathlib import Path

import pytest

from marram.host.volume_files import volume_file
from tests.support.cloud import refused
from tests.support.clusters import where
from tests.support.installation import until
from tests.support.machines import Machine
from tests.support.terraform import Tofu
from tests.support.volumes import (
    DEVICE,
    MOUNT,
    Disk,
    counting,
    counts,
    default_network,
    loop_devices,
    soon,
    volumes_with_id,
)

UNMOUNT = "umount '/my data'"
FILL = "head -c 3M /dev/urandom >data; sha256sum data >sum"
CHECK = "sha256sum -c sum"


def terminate(machine):
    machine.ec2.terminate_instances(InstanceIds=[machine.id])
    machine.wait("terminated")
    machine.ec2.delete_security_group(GroupId=machine.group)


def boots(machine):
    return machine.console().count("marram: ready")


@pytest.fixture(scope="module")
def pair(marram, ec2):
    machines = [Machine(marram, default_network(ec2)) for _ in "ab"]
    yield machines
    for machine in machines:
        terminate(machine)
    assert loop_devices(*(machine.id for machine in machines)) == []


@pytest.fixture
def new_disk(marram, ec2):
    made = []

    def make(**request):
        made.append(Disk(ec2, **request or {"Size": 1}))
        return made[-1]

    yield make
    for disk in made:
        if disk.state == "in-use":
            disk.detach(Force=True)
        disk.delete()
        assert not volume_file(marram.site, disk.id).exists()
    for snapshot in ec2.describe_snapshots()["Snapshots"]:
        if snapshot["VolumeId"] in (disk.id for disk in made):
            ec2.delete_snapshot(SnapshotId=snapshot["SnapshotId"])


def test_data_moves_with_its_volume_and_no_other_machine_reaches_it(marram, pair, new_disk):
    first, second = pair
    disk = new_disk(Size=100).attach(first.id)
    link = f"/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_{disk.id.replace('-', '')}"
    assert first.sh(f"readlink -e {link}; blockdev --getsize64 {DEVICE}").split() == [
        DEVICE,
        str(100 << 30),
    ]
    assert volume_file(marram.site, disk.id).stat().st_blocks == 0
    first.sh(f"mkfs.xfs -q {DEVICE}; {MOUNT}; {FILL}")
    numbers = first.sh(f"stat -c '%Hr %Lr' {DEVICE}").strip()
    reading = second.sh(f"mknod /dev/theirs b {numbers} && head -c1 /dev/theirs", check=False)
    assert "Operation not permitted" in reading.stderr

    disk.ec2.detach_volume(VolumeId=disk.id)
    soon(lambda: disk.attachment_states == ["busy"])
    with refused("VolumeInUse", first.id):
        disk.attach(second.id)
    first.sh(f"cd '/my data'; {CHECK}; echo late >note; cd /; {UNMOUNT}")
    soon(lambda: disk.state == "available")
    first.sh(f"test ! -e {DEVICE}; test ! -L {link}")
    assert loop_devices(disk.id) == []

    disk.attach(second.id)
    assert second.sh(f"{MOUNT}; {CHECK}; cat note").endswith("late\n")
    assert disk.modify(Size=101)["ModificationState"] == "completed"
    assert int(second.sh(f"blockdev --getsize64 {DEVICE}")) == 101 << 30
    second.sh(f"cd '/my data'; xfs_growfs .; {CHECK}; cd /; {UNMOUNT}")


def test_a_forced_detach_cuts_off_a_guest_that_still_has_the_device(pair, new_disk):
    first, second = pair
    disk = new_disk().attach(first.id)
    first.sh(f"echo before | dd of={DEVICE} conv=fsync")
    # As the kubelet holds a raw block volume.
    holder = first.sh(f"losetup -f --show {DEVICE}").strip()
    disk.ec2.detach_volume(VolumeId=disk.id)
    soon(lambda: disk.attachment_states == ["busy"])
    assert first.sh(f"head -c6 {DEVICE}") == "before"

    disk.detach(Force=True)
    disk.attach(second.id)
    assert first.sh(f"echo broken | dd of={holder} conv=fsync", check=False).returncode != 0
    assert second.sh(f"head -c6 {DEVICE}") == "before"
    first.sh(f"losetup -d {holder}; test ! -e {holder}")


@pytest.mark.parametrize("file_system", ["ext4", "xfs", None])
def test_a_snapshot_under_writes_is_one_instant(pair, new_disk, file_system):
    first, second = pair
    disk, path = new_disk().attach(first.id), "/my data/counts" if file_system else DEVICE
    if file_system:
        first.sh(f"mkfs.{file_system} -q {DEVICE}; {MOUNT}; {FILL}")
    with counting(first, path):
        before = counts(first, path)[1]
        snapshot = disk.snapshot()
        assert snapshot["State"] == "completed", snapshot
        after = counts(first, path)[0]
        until(lambda: counts(first, path)[1] > after)

    new_disk(SnapshotId=snapshot["SnapshotId"], Size=2).attach(second.id)
    if file_system:
        # Machines share a kernel, where the original is still mounted.
        mount = MOUNT.replace("mount", "mount -o nouuid") if file_system == "xfs" else MOUNT
        second.sh(f"{mount}; {CHECK}")
    lower, upper = counts(second, path)
    assert lower - upper in (0, 1)
    assert before <= lower <= after
    assert int(second.sh(f"blockdev --getsize64 {DEVICE}")) == 2 << 30
    if file_system:
        for machine in pair:
            machine.sh(UNMOUNT)


def test_a_launchs_volumes_last_through_a_reboot_and_a_stop(marram, ec2, new_disk):
    mappings = [
        {"DeviceName": DEVICE, "Ebs": {"VolumeSize": 1, "DeleteOnTermination": False}},
        {"DeviceName": "sdf", "Ebs": {"VolumeSize": 2}},
    ]
    user_data = f"#!/bin/sh -e\ntest -b /dev/sdf; mkfs.ext4 -q {DEVICE}; {MOUNT}; {FILL}"
    machine = Machine(
        marram, default_network(ec2), BlockDeviceMappings=mappings, UserData=user_data
    )
    ids = {m["DeviceName"]: m["Ebs"]["VolumeId"] for m in machine.describe()["BlockDeviceMappings"]}
    ec2.reboot_instances(InstanceIds=[machine.id])
    until(lambda: boots(machine) == 2)
    machine.sh(f"{MOUNT}; {CHECK}; echo unsynced >note; losetup -f /dev/sdf")

    ec2.stop_instances(InstanceIds=[machine.id])
    machine.wait("stopped")
    assert loop_devices(*ids.values(), f"{marram.site.scope}-{machine.id}") == []
    late = new_disk().attach(machine.id, "/dev/xvdc")
    ec2.start_instances(InstanceIds=[machine.id])
    until(lambda: boots(machine) == 3)
    assert machine.sh(f"test -b /dev/xvdc; {MOUNT}; {CHECK}; cat note").endswith("unsynced\n")

    terminate(machine)
    assert loop_devices(*ids.values(), late.id) == []
    assert (late.state, volumes_with_id(ec2, ids[DEVICE])[0]["State"]) == ("available",) * 2
    soon(lambda: not volumes_with_id(ec2, ids["sdf"]))
    ec2.delete_volume(VolumeId=ids[DEVICE])


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_terraform_applies_changes_and_removes_them_with_no_drift(marram, ec2, pair, tmp_path):
    shutil.copy(Path(__file__).parent / "volume_resources/main.tf", tmp_path)
    tofu, instance = Tofu(marram, tmp_path), f"-var=instance={pair[0].id}"
    tofu("init")
    for step in ("-var=second=false", "-var=second=true"):
        tofu.apply(step, instance)
        tofu("plan", "-detailed-exitcode", step, instance)
    assert int(pair[0].sh("blockdev --getsize64 /dev/sdf")) == 3 << 30
    tofu("destroy", "-auto-approve", "-var=second=true", instance)
    assert ec2.describe_volumes(Filters=where("tag-key", "step"))["Volumes"] == []
    assert ec2.describe_snapshots(Filters=where("tag-key", "step"))["Snapshots"] == []
