"""Reboots a machine whose ext4 has given up, once the host's disk has room again.

Disks are sparse files. When a full host refuses a write to a journal, ext4 protects the data by
turning read-only, and only a new mount, which replays the journal, makes it writable again.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import structlog

from marram.cloud.database import Database
from marram.cloud.ec2.instances import reboot_if_running
from marram.cloud.ec2.records import Instance
from marram.cloud.ec2.volume_attachments import volumes_of
from marram.cloud.ec2.volume_links import is_within_reach, remote_host
from marram.cloud.ec2.volume_records import FullDisk
from marram.cloud.hosts import is_up
from marram.cloud.installation import Host
from marram.cloud.reconciling import Reconciler
from marram.cloud.transaction import Transaction
from marram.host.machine_disks import disks_of
from marram.host.sandboxes import Sandboxes
from marram.host.site import Site
from marram.host.volume_files import shortage
from marram.reconcile.queue import Outcome

EXT4 = Path("/sys/fs/ext4")
FINDS_ABORTED_JOURNAL = "ext4_journal_check_start"
RECHECK_SECONDS = 5.0
"""Nothing announces it."""

log = structlog.get_logger()


class Affliction(NamedTuple):
    instance_id: str
    generation: str


def aborted_disks(database: Database, site: Site) -> Reconciler:
    sandboxes = Sandboxes(site)

    async def reconcile(_: str) -> Outcome:
        afflicted = await asyncio.to_thread(lambda: set(_afflicted(sandboxes)))
        if afflicted and shortage(site):
            waiting_for = f"room on the host's disk, to reboot {min(afflicted).instance_id}"
            return Outcome(f"{waiting_for}, where a disk has turned read-only", RECHECK_SECONDS)
        for each in afflicted:
            if await database.transact(partial(_reboot, each)):
                log.warning("rebooting a machine whose disk turned read-only", id=each.instance_id)
        return Outcome(again_in=RECHECK_SECONDS)

    return Reconciler("aborted-disks", Host, reconcile)


def _reboot(affliction: Affliction, tx: Transaction) -> Instance | None:
    """Not if a reboot is already on its way, nor while another host is the cause."""
    instance = tx.get(Instance, affliction.instance_id)
    for volume, _ in volumes_of(tx, affliction.instance_id):
        failing = tx.get(FullDisk, volume.host_id) or not is_up(tx, volume.host_id)
        if remote_host(tx, volume) and (failing or not is_within_reach(tx, volume)):
            return None
    if instance and instance.generation == affliction.generation:
        return reboot_if_running(tx, instance)
    return None


def _afflicted(sandboxes: Sandboxes) -> Iterator[Affliction]:
    aborts = dict(_aborts())
    for id in sandboxes.started_ids() if aborts else ():
        with suppress(FileNotFoundError):
            running, started = sandboxes.runc.find(id), sandboxes.started(id)
            # A file system remembers its last error through later mounts.
            if running and (recent := {name for name, time in aborts.items() if time > started}):
                disks = disks_of(sandboxes.runc, id).values()
                if any(use.device.node.name in recent for use in disks):
                    yield Affliction(id, running.generation)


def _aborts() -> Iterator[tuple[str, int]]:
    """Loop devices' names, and when."""
    for folder in EXT4.glob("loop*"):
        with suppress(OSError):
            if (folder / "last_error_func").read_text().strip() == FINDS_ABORTED_JOURNAL:
                yield folder.name, int((folder / "last_error_time").read_text())
