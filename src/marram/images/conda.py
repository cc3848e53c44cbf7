"""Takes programs out of pinned conda-forge packages, with no solver and no package cache."""

import asyncio
import tempfile
from pathlib import Path

from rattler import Channel, Client
from rattler.networking import RetryMiddleware
from rattler.package_streaming import download_to_path, extract

from marram.images.digests import digest_of
from marram.images.errors import ImageError
from marram.images.recipes import CHANNEL, PLATFORM, Package

_DOWNLOAD_SECONDS = 1800


def fetch(root: Path, folders: dict[Package, str]) -> None:
    """Puts each package's files into its folder under `root`."""
    for package, folder in folders.items():
        with tempfile.TemporaryDirectory(dir=root) as scratch:
            archive, unpacked = Path(scratch, package.archive), Path(scratch, "unpacked")
            _download(package, archive)
            extract(archive, unpacked)
            (root / folder).mkdir(parents=True, exist_ok=True)
            for name in package.files:
                (unpacked / name).resolve().rename(root / folder / Path(name).name)


def _download(package: Package, archive: Path) -> None:
    url = f"{Channel(CHANNEL).base_url}{PLATFORM}/{package.archive}"
    client = Client([RetryMiddleware()], timeout=_DOWNLOAD_SECONDS)
    try:
        asyncio.run(download_to_path(client, url, archive))
    except Exception as error:  # rattler's errors have no common base
        raise ImageError(f"Could not fetch {package.archive} from {CHANNEL}: {error}") from error
    # rattler's download_and_extract takes an expected hash, but does not enforce it.
    if (digest := digest_of(archive)) != package.sha256:
        raise ImageError(
            f"{package.archive} from {CHANNEL} has the SHA-256 {digest}, not {package.sha256}."
        )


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
