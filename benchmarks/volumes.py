"""fio on a volume, beside a file on the disk that holds the volume."""

import json
import os
from contextlib import contextmanager
from statistics import median

from benchmarks.figures import RUNS
from marram.host.volume_files import volumes_folder
from tests.support.installation import run
from tests.support.machines import Machine
from tests.support.volumes import DEVICE, Disk, default_network

RAW_DEVICE = "/dev/xvdbz"
SYNCED = "--rw=randwrite --bs=4k --size=16M --runtime=3"
JOBS = {
    # Each has its options, whether it is on ext4, and the least share of the file's speed.
    "sequential writes, ext4": ("--rw=write --bs=1M --size=1G --end_fsync=1", True, 0.8),
    "4 KiB synced, device": (f"{SYNCED} --fsync=1", False, 0.5),
    "4 KiB synced, ext4, in place": (f"{SYNCED} --fdatasync=1 --overwrite=1", True, 0.5),
    # This also measures the guest's journal, which the host's file system may not have.
    "4 KiB synced, ext4, new blocks": (f"{SYNCED} --fsync=1", True, None),
}


def volume_figures(marram):
    """By job: the file's MiB/s, the volume's, and the target for their ratio."""
    with machine_with_volumes(marram) as root:
        on_host = f"--filename={volumes_folder(marram.site)}/fio --unlink=1"
        figures = {}
        for name, (options, on_ext4, target) in JOBS.items():
            runs = []
            for number in range(RUNS):
                # Like the file, the device is written where it never was before.
                on_device = f"--filename={root}{RAW_DEVICE} --offset={number}G"
                on_volume = f"--filename={root}/mnt/fio --unlink=1" if on_ext4 else on_device
                runs.append([fio(f"{place} {options}") for place in (on_host, on_volume)])
            figures[name] = (*map(median, zip(*runs, strict=True)), target)
        return figures


def fio(options):
    os.sync()
    output = run("fio", "--name=job", "--output-format=json", *options.split())
    return json.loads(output)["jobs"][0]["write"]["bw_bytes"] / (1 << 20)


@contextmanager
def machine_with_volumes(marram):
    """The machine's own root, as the host reaches it: the node image has no fio."""
    ec2 = marram.client("ec2")
    machine = Machine(marram, default_network(ec2))
    disks = [Disk(ec2, Size=20).attach(machine.id, device) for device in (DEVICE, RAW_DEVICE)]
    try:
        machine.sh(f"mkfs.ext4 -q {DEVICE}; mount {DEVICE} /mnt")
        yield f"/proc/{min(marram.processes(machine.id))}/root"
    finally:
        ec2.terminate_instances(InstanceIds=[machine.id])
        machine.wait("terminated")
        for disk in disks:
            disk.delete()
