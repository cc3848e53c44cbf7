"""Forgets what was true only until the host last went down.

runc's notes name processes by pid, and after a boot those are other programs'. A power cut may
also have left the notes empty.
"""

import shutil
from pathlib import Path

from marram.host.site import Site
from marram.linux.durable import write_durably

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
NOTED_BOOT = "boot-id"
OF_ONE_BOOT = ("runc", "forwarding.json", "sandboxes/*/*.held")
"""Patterns in the state folder."""


def is_new_boot(site: Site) -> bool:
    # With no note, the sandboxes may be those of an older Marram, and still running.
    return _noted(site) not in (None, BOOT_ID.read_text())


def forget_earlier_boot(site: Site) -> None:
    """Comes before any use of a sandbox. It needs no room on the disk."""
    if not is_new_boot(site):
        return
    for path in (path for pattern in OF_ONE_BOOT for path in site.state.glob(pattern)):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def begin_boot(site: Site) -> None:
    """Comes before any start of a sandbox."""
    forget_earlier_boot(site)
    if _noted(site) != BOOT_ID.read_text():
        write_durably(site.state / NOTED_BOOT, BOOT_ID.read_text())


def _noted(site: Site) -> str | None:
    note = site.state / NOTED_BOOT
    return note.read_text() if note.exists() else None
