"""Reboots a machine whose ext4 has given up, once the host's disk has room again.

Disks are sparse files. When a full host refuses a write to a journal, ext4 protects the data by
turning read-only, and only a new mount, which replays the journal, makes it writable again.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import structlog

from marram.cloud.installation import Host
from marram.cloud.reconciling import Reconciler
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


def aborted_disks(site: Site) -> Reconciler:
    sandboxes = Sandboxes(site)

    async def reconcile(_: str) -> Outcome:
        afflicted = await asyncio.to_thread(lambda: dict(_afflicted(sandboxes)))
        if afflicted and shortage(site):
            waiting_for = f"room on the host's disk, to reboot {', '.join(afflicted)}"
            return Outcome(f"{waiting_for}, where a disk has turned read-only", RECHECK_SECONDS)
        for id, disk in afflicted.items():
            log.warning("rebooting a machine whose disk turned read-only", id=id, disk=disk)
            await sandboxes.end(id)
        return Outcome(again_in=RECHECK_SECONDS)

    return Reconciler("aborted-disks", Host, reconcile)


def _afflicted(sandboxes: Sandboxes) -> Iterator[tuple[str, str]]:
    aborts = dict(_aborts())
    for id in sandboxes.ids() if aborts else ():
        with suppress(FileNotFoundError):
            # A file system remembers its last error through later mounts.
            if recent := {name for name, time in aborts.items() if time > sandboxes.started(id)}:
                disks = disks_of(sandboxes.runc, id).items()
                yield from ((id, name) for name, use in disks if use.device.node.name in recent)


def _aborts() -> Iterator[tuple[str, int]]:
    """Loop devices' names, and when."""
    for folder in EXT4.glob("loop*"):
        with suppress(OSError):
            if (folder / "last_error_func").read_text().strip() == FINDS_ABORTED_JOURNAL:
                yield folder.name, int((folder / "last_error_time").read_text())
