"""Where volumes and snapshots lie on this host, and whether there is room for more."""

import asyncio
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from marram.host.site import Site
from marram.linux import sparse_files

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


def require_room(site: Site, needed_bytes: int = 0) -> None:
    if cause := shortage(site, needed_bytes):
        raise OSError(cause)


async def copy_data(
    site: Site, id: str, target: Path, unchanged: Callable[[], bool] = lambda: True
) -> bool:
    """Whether it got to the end with `unchanged` still true.

    Guests and other copies take room meanwhile. It gives up before their writes would fail.
    """
    source = volume_file(site, id)

    def goes_on() -> bool:
        require_room(site)
        return unchanged()

    await asyncio.to_thread(os.truncate, target, 0)
    require_room(site, sparse_files.stored_bytes(source))
    return await sparse_files.copy(source, target, goes_on)
