"""Short ways to handle volumes through EC2's API, and to keep one busy in a real machine."""

import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.clusters import Network, where
from tests.support.installation import until

ZONE = "us-east-1a"
DEVICE = "/dev/xvdba"
MOUNT = f"mkdir -p '/my data'; mount {DEVICE} '/my data'; cd '/my data'"
# Writes one number to two places that are far apart, first the lower. So at any instant the upper
# is equal to the lower or one behind, while a copy that takes time finds it ahead.
COUNTER = """
import itertools, os, struct, sys
file = os.open(sys.argv[1], os.O_RDWR | os.O_DSYNC)
for count in itertools.count(1):
    for place in (0, 32 << 20):
        os.pwrite(file, struct.pack("Q", count), place)
"""
COUNTS = "for at in 0 $((32 << 20)); do od -An -tu8 -j $at -N 8 {}; done"


def soon(condition, seconds=120):
    """Like `until`, for what takes milliseconds."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(0.01)
    return value


class Disk:
    def __init__(self, ec2, **request):
        self.ec2 = ec2
        self.id = ec2.create_volume(**{"AvailabilityZone": ZONE, **request})["VolumeId"]
        soon(lambda: self.state != "creating")

    @property
    def state(self):
        return self.describe()["State"]

    @property
    def attachment_states(self):
        return [attachment["State"] for attachment in self.describe()["Attachments"]]

    @property
    def problem(self):
        (status,) = self.ec2.describe_volume_status(VolumeIds=[self.id])["VolumeStatuses"]
        return "".join(event["Description"] for event in status["Events"])

    def describe(self):
        return self.ec2.describe_volumes(VolumeIds=[self.id])["Volumes"][0]

    def attach(self, instance_id, device="/dev/xvdba"):
        self.ec2.attach_volume(VolumeId=self.id, InstanceId=instance_id, Device=device)
        soon(lambda: self.attachment_states == ["attached"])
        return self

    def detach(self, **more):
        self.ec2.detach_volume(VolumeId=self.id, **more)
        soon(lambda: self.state == "available")

    def modify(self, **changes):
        self.ec2.modify_volume(VolumeId=self.id, **changes)

        def ended():
            answer = self.ec2.describe_volumes_modifications(VolumeIds=[self.id])
            (modification,) = answer["VolumesModifications"]
            return modification["ModificationState"] != "modifying" and modification

        return soon(ended)

    def snapshot(self, **more):
        made = self.ec2.create_snapshot(VolumeId=self.id, **more)
        return ended_snapshot(self.ec2, made["SnapshotId"])

    def delete(self):
        self.ec2.delete_volume(VolumeId=self.id)
        soon(lambda: not volumes_with_id(self.ec2, self.id))


def volumes_with_id(ec2, id):
    return ec2.describe_volumes(Filters=where("volume-id", id))["Volumes"]


def ended_snapshot(ec2, id):
    def ended():
        (snapshot,) = ec2.describe_snapshots(SnapshotIds=[id])["Snapshots"]
        return snapshot["State"] != "pending" and snapshot

    return soon(ended)


def loop_devices(*texts):
    """The names of the host's loop devices whose backing file has any of these in its path."""
    found = []
    for path in Path("/sys/block").glob("loop*/loop/backing_file"):
        try:
            backing_file = path.read_text(errors="replace")
        except OSError:
            continue
        if any(text in backing_file for text in texts):
            found.append(path.parts[3])
    return found


def default_network(ec2):
    (subnet,) = ec2.describe_subnets(
        Filters=where("default-for-az", "true") + where("availability-zone", ZONE)
    )["Subnets"]
    return Network(subnet["VpcId"], [subnet["SubnetId"]], None, None)


@contextmanager
def counting(machine, path):
    start = f"python3 -c '{COUNTER}' '{path}' >/dev/null 2>&1 & echo $!"
    pid = machine.sh(f"dd if=/dev/zero of='{path}' bs=1M count=33 conv=fsync; {start}").strip()
    until(lambda: counts(machine, path)[1] > 0)
    yield
    machine.sh(f"kill {pid}; while [ -e /proc/{pid} ]; do sleep 0.02; done")


def counts(machine, path):
    shown = machine.sh(COUNTS.format(f"'{path}'"), check=False)
    assert shown.returncode == 0, shown.stderr
    return list(map(int, shown.stdout.split()))
