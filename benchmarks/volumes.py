"""fio on a volume with a file system, beside a file on the disk that holds the volume."""

import json
import os
from contextlib import contextmanager
from statistics import median

from marram.host.volume_files import volumes_folder
from tests.support.installation import run
from tests.support.machines import Machine
from tests.support.volumes import DEVICE, Disk, default_network

RUNS = 5
JOBS = {
    # Each has its options, and the least share of the file's speed that the volume must reach.
    "sequential writes": ("--rw=write --bs=1M --size=1G --end_fsync=1", 0.8),
    "4 KiB synced writes": ("--rw=randwrite --bs=4k --size=16M --fsync=1 --runtime=3", 0.5),
}


def volume_figures(marram):
    """By job: the file's MiB/s, the volume's, and the target for their ratio."""
    with mounted_volume(marram) as on_volume:
        folders = volumes_folder(marram.site), on_volume
        figures = {}
        for name, (options, target) in JOBS.items():
            runs = [[fio(folder, options) for folder in folders] for _ in range(RUNS)]
            figures[name] = (*map(median, zip(*runs, strict=True)), target)
        return figures


def fio(folder, options):
    """The same program writes a new file in both places."""
    file = f"{folder}/fio"
    os.sync()
    output = run(
        "fio",
        "--name=job",
        f"--filename={file}",
        "--unlink=1",
        "--output-format=json",
        *options.split(),
    )
    return json.loads(output)["jobs"][0]["write"]["bw_bytes"] / (1 << 20)


@contextmanager
def mounted_volume(marram):
    """The machine's own mount, as the host reaches it: the node image has no fio."""
    ec2 = marram.client("ec2")
    machine = Machine(marram, default_network(ec2))
    disk = Disk(ec2, Size=20).attach(machine.id)
    try:
        machine.sh(f"mkfs.ext4 -q {DEVICE}; mount {DEVICE} /mnt")
        yield f"/proc/{min(marram.processes(machine.id))}/root/mnt"
    finally:
        ec2.terminate_instances(InstanceIds=[machine.id])
        machine.wait("terminated")
        disk.delete()
