"""Files that take only the room that they use, and get their names only once they are on disk."""

import asyncio
import errno
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from pathlib import Path

from marram.linux.durable import sync

STEP_BYTES = 32 << 20


def stored_bytes(path: Path) -> int:
    return path.stat().st_blocks * 512


@asynccontextmanager
async def new_file(path: Path, size: int) -> AsyncIterator[Path]:
    """Gives a draft to fill. A crash may have left data in it, so whoever writes empties it."""
    draft = path.with_suffix(".draft")
    try:
        draft.touch(0o600)
        yield draft
        await asyncio.to_thread(grow, draft, size)
        draft.replace(path)
        for folder in (path.parent, path.parent.parent):
            await asyncio.to_thread(sync, folder)
    finally:
        await asyncio.to_thread(draft.unlink, missing_ok=True)


def grow(path: Path, size: int) -> None:
    """Never shrinks: a growth that was reported as failed may have happened, and been used."""
    os.truncate(path, max(size, path.stat().st_size))
    sync(path)


def erase(path: Path) -> None:
    """Its room comes back even if something still has it open."""
    for each in (path, path.with_suffix(".draft")):
        if each.exists():
            os.truncate(each, 0)
            each.unlink()


async def copy(source: Path, target: Path, goes_on: Callable[[], bool]) -> bool:
    """Into an empty file, whose size the caller sets. Whether `goes_on` held after every step.

    Where the file system can share blocks between files, the kernel does that instead.
    """
    position: int | None = 0
    while position is not None:
        position = await asyncio.to_thread(_copy_some, source, target, position)
        if not goes_on():
            return False
    return True


def stored_pieces(file: int, size: int) -> Iterator[tuple[int, bytes]]:
    """All but holes and zeroes, as offsets and contents of at most that size."""
    _drop_cache(file)
    position = 0
    while extent := next_data(file, position):
        if not (piece := os.pread(file, min(len(extent), size), extent.start)):
            return
        if piece != bytes(len(piece)):
            yield extent.start, piece
        position = extent.start + len(piece)


def drop_cache(path: Path) -> None:
    """For a reader that goes through the page cache."""
    with path.open("rb", buffering=0) as file:
        _drop_cache(file.fileno())


def _copy_some(source: Path, target: Path, position: int) -> int | None:
    """Where to go on from, if anywhere."""
    with source.open("rb", buffering=0) as reader, target.open("r+b", buffering=0) as writer:
        descriptors, left = (reader.fileno(), writer.fileno()), STEP_BYTES
        if position == 0:
            _drop_cache(reader.fileno())
        while left:
            if (extent := next_data(reader.fileno(), position)) is None:
                return None
            start = extent.start
            copied = os.copy_file_range(*descriptors, min(len(extent), left), start, start)
            position, left = start + copied, left - copied
    return position


def next_data(file: int, position: int) -> range | None:
    try:
        start = os.lseek(file, position, os.SEEK_DATA)
        return range(start, os.lseek(file, start, os.SEEK_HOLE))
    except OSError as error:
        if error.errno == errno.ENXIO:
            return None
        raise


def _drop_cache(file: int) -> None:
    """A loop device writes past the page cache, which an earlier copy may have filled."""
    os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
