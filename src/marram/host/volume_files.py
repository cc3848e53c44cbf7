"""Where volumes and snapshots lie on this host, and whether there is room for more."""

import asyncio
import errno
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from marram.host.site import Site
from marram.linux import durable, sparse_files

RESERVE_MIB = 256
"""Volumes are sparse, so this is all that a new one needs. It also keeps the store writable."""
_ZEROES = bytes(64 << 10)


def volumes_folder(site: Site) -> Path:
    return site.state / "volumes"


def volume_file(site: Site, id: str) -> Path:
    """A snapshot's too."""
    return volumes_folder(site) / f"{id}.raw"


def unpacked_folder(site: Site, restore_id: str) -> Path:
    return volumes_folder(site) / restore_id


def unpacked_file(site: Site, restore_id: str, volume_id: str) -> Path:
    return unpacked_folder(site, restore_id) / f"{volume_id}.raw"


def take_unpacked(site: Site, restore_id: str, volume_id: str) -> None:
    """Gives a volume that no machine has the data that a restore unpacked. It never shrinks."""
    unpacked, file = unpacked_file(site, restore_id, volume_id), volume_file(site, volume_id)
    if unpacked.exists():
        if file.exists():
            sparse_files.grow(unpacked, file.stat().st_size)
        unpacked.replace(file)
    durable.sync(file.parent)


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


def digest_of(path: Path) -> str:
    """A hole counts as the zeroes that it reads as, but costs nothing."""
    digest = hashlib.sha256(path.stat().st_size.to_bytes(8))
    with path.open("rb", buffering=0) as file:
        while True:
            try:
                found = file.seek(file.tell(), os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:
                    return digest.hexdigest()
                raise
            start = file.seek(found - found % len(_ZEROES))
            if not _ZEROES.startswith(block := file.read(len(_ZEROES))):
                digest.update(start.to_bytes(8) + block)


async def require_intact(path: Path, digest: str | None, subject: str) -> None:
    damaged = f"The snapshot is damaged: its copy of {subject}, {path},"
    if not path.exists():
        raise OSError(f"{damaged} is missing.")
    if await asyncio.to_thread(digest_of, path) != digest:
        raise OSError(f"{damaged} does not have the checksum that it had when it was taken.")


def sync_tree(folder: Path) -> None:
    """With its own name."""
    for path in (*folder.rglob("*"), folder, folder.parent):
        durable.sync(path)
