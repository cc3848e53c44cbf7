"""Volumes through a full disk, a power cut and a killed service, on an installation of its own."""

import shutil
from contextlib import contextmanager

import pytest
from botocore.exceptions import BotoCoreError, ClientError

from marram.host.volume_files import RESERVE_MIB, volumes_folder
from tests.support.cloud import refused
from tests.support.installation import is_alive, run, until
from tests.support.machines import Machine
from tests.support.volumes import (
    DEVICE,
    MOUNT,
    ZONE,
    Disk,
    counting,
    counts,
    default_network,
    ended_snapshot,
    loop_devices,
)

# Kills the processes that a file names, at the moment when a file system has been frozen.
FSFREEZE = """#!/bin/sh
/usr/sbin/fsfreeze "$@" || exit
if [ "$1" = -f ] && [ -e {victims} ]; then
    pids=$(sed "s/holder/$PPID/" {victims})
    rm {victims}
    kill -9 $pids
fi
"""
COUNTS = "/my data/counts"


@contextmanager
def mounted(image, folder):
    folder.mkdir(0o700, parents=True)
    run("mount", "-o", "loop", image, folder)
    try:
        yield folder
    finally:
        run("umount", "--lazy", folder)


def leave_free(folder, mib):
    (folder / "filler").unlink(missing_ok=True)
    run("fallocate", "-l", str(shutil.disk_usage(folder).free - (mib << 20)), folder / "filler")


def flushes(folder):
    device = run("findmnt", "-no", "MAJ:MIN", folder).strip()
    return int(run("cat", f"/sys/dev/block/{device}/stat").split()[15])


def test_an_fsync_survives_a_power_cut_and_a_full_disk_is_refused(new_installation):
    marram = new_installation()
    image, folder = marram.user_home / "disk", volumes_folder(marram.site)
    run("/usr/sbin/mkfs.ext4", "-q", "-m", "0", image, f"{RESERVE_MIB + 200}M")
    with mounted(image, folder):
        try:
            marram.marram("up")
            ec2 = marram.client("ec2")
            machine = Machine(marram, default_network(ec2))
            disk = Disk(ec2, Size=1).attach(machine.id)
            # Otherwise it writes in the background, and the image would change while it is copied.
            machine.sh(f"mkfs.ext4 -q -E assume_storage_prezeroed=1 {DEVICE}; {MOUNT}")
            before = flushes(folder)
            machine.sh("cd '/my data'; echo promised >note; sync note .")
            assert flushes(folder) > before
            # The image has only what reached the disk, and nothing of any cache above it.
            run("cp", "--sparse=always", image, wreck := marram.user_home / "wreck")
            with (
                mounted(wreck, marram.user_home / "host") as host,
                mounted(host / f"{disk.id}.raw", marram.user_home / "guest") as guest,
            ):
                assert (guest / "note").read_text() == "promised\n"

            machine.sh("dd if=/dev/zero of='/my data/some' bs=1M count=20 conv=fsync")
            leave_free(folder, RESERVE_MIB + 10)
            snapshot = disk.snapshot()
            assert snapshot["State"] == "error"
            assert "disk is full" in snapshot["StateMessage"]

            def is_refused():
                try:
                    ec2.create_volume(AvailabilityZone=ZONE, Size=1, DryRun=True)
                except ClientError as error:
                    return "DryRunOperation" not in str(error)

            leave_free(folder, RESERVE_MIB - 10)
            until(is_refused)
            with refused("InsufficientVolumeCapacity", f"disk is full: {folder}"):
                Disk(ec2, Size=1)
            (folder / "filler").unlink()
            until(lambda: not is_refused())
            assert Disk(ec2, Size=1).state == "available"
        finally:
            marram.marram("down")
        assert loop_devices(str(folder), marram.site.scope) == []


def test_a_kill_in_the_middle_of_a_snapshot_leaves_no_guest_frozen(new_installation):
    marram = new_installation()
    victims, wrapper = marram.user_home / "victims", marram.user_home / "fsfreeze"
    wrapper.write_text(FSFREEZE.format(victims=victims))
    wrapper.chmod(0o755)
    marram.shell["PATH"] = f"{marram.user_home}:{marram.shell['PATH']}"
    marram.marram("up")
    ec2 = marram.client("ec2")
    machine = Machine(marram, default_network(ec2))
    disk = Disk(ec2, Size=1).attach(machine.id)
    machine.sh(f"mkfs.ext4 -q {DEVICE}; {MOUNT}")

    def die_in_a_snapshot(others):
        service = marram.status()["pid"]
        victims.write_text(f"{service} {others}")
        # One that happens to meet no write needs no freeze.
        with pytest.raises(BotoCoreError):
            while True:
                disk.snapshot()
        until(lambda: not is_alive(service))

    def writes_go_on():
        now = counts(machine, COUNTS)[0]
        until(lambda: counts(machine, COUNTS)[1] > now)

    def finish_snapshots():
        marram.marram("up")
        ids = [
            each["SnapshotId"] for each in marram.client("ec2").describe_snapshots()["Snapshots"]
        ]
        assert {ended_snapshot(ec2, id)["State"] for id in ids} == {"completed"}
        return ids

    with counting(machine, COUNTS):
        die_in_a_snapshot("")
        writes_go_on()
        finish_snapshots()
        # As when systemd kills the whole unit. The next start thaws it.
        die_in_a_snapshot("holder")
        ids = finish_snapshots()
        writes_go_on()
    assert len(loop_devices(disk.id)) == 1
    last = counts(machine, COUNTS)

    restored = Disk(ec2, SnapshotId=ids[0]).attach(machine.id, "/dev/xvdc")
    machine.sh("mkdir /restored; mount /dev/xvdc /restored")
    lower, upper = counts(machine, "/restored/counts")
    assert lower - upper in (0, 1)

    # A writer that waits for a thaw cannot be killed, and nor can a paused one on cgroup v1.
    machine.sh(f"fsfreeze -f '/my data'; touch '{COUNTS}' >/dev/null 2>&1 &")
    until(lambda: machine.sh("cat /proc/[0-9]*/stat", check=False).stdout.count("(touch) D"))
    run(marram.site.runc, "--root", marram.home.state / "runc", "pause", machine.id)
    marram.marram("down")
    assert loop_devices(disk.id, restored.id, marram.site.scope) == []
    marram.marram("up")
    until(lambda: machine.console().count("marram: ready") == 2)
    machine.sh(MOUNT)
    assert counts(machine, COUNTS) == last
