"""Takes programs out of pinned conda-forge packages, with no solver and no package cache."""

import asyncio
import tempfile
from pathlib import Path

from rattler import Channel, Client
from rattler.networking import RetryMiddleware
from rattler.package_streaming import download_and_extract

from marram.images.errors import ImageError
from marram.images.recipes import CHANNEL, PLATFORM, Package

_DOWNLOAD_SECONDS = 1800


def fetch(root: Path, folders: dict[Package, str]) -> None:
    """Puts each package's files into its folder under `root`."""

    async def fetch_one(package: Package, scratch: Path) -> None:
        unpacked = scratch / package.archive
        await _download(package, unpacked)
        folder = root / folders[package]
        folder.mkdir(parents=True, exist_ok=True)
        for name in package.files:
            (unpacked / name).resolve().rename(folder / Path(name).name)

    async def fetch_all(scratch: Path) -> None:
        # Every download ends before its scratch folder is removed, even if another fails.
        fetches = (fetch_one(package, scratch) for package in folders)
        for failure in await asyncio.gather(*fetches, return_exceptions=True):
            if failure is not None:
                raise failure

    with tempfile.TemporaryDirectory(dir=root) as scratch:
        asyncio.run(fetch_all(Path(scratch)))


async def _download(package: Package, folder: Path) -> None:
    url = f"{Channel(CHANNEL).base_url}{PLATFORM}/{package.archive}"
    client = Client([RetryMiddleware()], timeout=_DOWNLOAD_SECONDS)
    try:
        await download_and_extract(client, url, folder, bytes.fromhex(package.sha256))
    except Exception as error:  # rattler's errors have no common base
        raise ImageError(f"Could not fetch {package.archive} from {CHANNEL}: {error}") from error


def set_library_folder(program: Path, folder: Path) -> None:
    """Replaces the search path that conda's build left in a program for installers to fill in."""
    content = bytearray(program.read_bytes())
    start = content.index(b"\0/home/conda/") + 1
    room = content.index(b"\0", start) - start
    path = bytes(folder)
    if len(path) > room or b":" in path:
        raise ImageError(f"The cache's path must be short and have no colon, but it is {folder}.")
    content[start : start + len(path) + 1] = path + b"\0"
    program.write_bytes(content)
