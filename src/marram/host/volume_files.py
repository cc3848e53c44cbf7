"""Where volumes and snapshots lie on this host, and whether there is room for more."""

import shutil
from pathlib import Path

from marram.host.site import Site

RESERVE_MIB = 256
"""Volumes are sparse, so this is all that a new one needs. It also keeps the store writable."""


def volumes_folder(site: Site) -> Path:
    return site.state / "volumes"


def volume_file(site: Site, id: str) -> Path:
    """A snapshot's too."""
    return volumes_folder(site) / f"{id}.raw"


def shortage(site: Site, needed_bytes: int = 0) -> str | None:
    """Why that much more data cannot be stored, if it cannot."""
    folder = volumes_folder(site)
    folder.mkdir(0o700, exist_ok=True)
    needed_mib = RESERVE_MIB + (needed_bytes >> 20)
    if shutil.disk_usage(folder).free >> 20 >= needed_mib:
        return None
    return f"The host's disk is full: {folder} has less than {needed_mib} MiB free."


def require_room(site: Site, needed_bytes: int) -> None:
    if cause := shortage(site, needed_bytes):
        raise OSError(cause)
