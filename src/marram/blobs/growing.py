"""A file that arrives in pieces. Whatever may take long happens in a thread, a little at a time."""

import asyncio
import errno
import fcntl
import hashlib
import os
import shutil
from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager
from io import FileIO
from pathlib import Path

from marram.blobs.folder import Blobs

STEP_BYTES = 4 * 1024 * 1024
SYNC_BYTES = 64 * 1024 * 1024
"""The store shares the disk, and its commits would wait behind a larger backlog."""
RESERVED_BYTES = 256 * 1024 * 1024
"""Left free, so that the store can still record the deletion that makes room."""


class Busy(Exception):
    """The file has another writer."""


class DiskFull(Exception):
    pass


class GrowingFile:
    def __init__(self, path: Path, file: FileIO) -> None:
        self.size = file.seek(0, os.SEEK_END)
        self._path = path
        self._file = file

    async def append(self, pieces: AsyncIterable[bytes]) -> None:
        """If `pieces` breaks off, what came before is kept."""
        pending = bytearray()
        try:
            async for piece in pieces:
                pending += piece
                if len(pending) >= STEP_BYTES:
                    full, pending = pending, bytearray()
                    await asyncio.to_thread(self._write, full)
        finally:
            if pending:
                await asyncio.to_thread(self._write, pending)

    async def digest(self) -> str:
        """Of what the file holds, so that it also covers pieces from before a crash."""
        running = hashlib.sha256()

        def add(offset: int) -> None:
            running.update(os.pread(self._file.fileno(), STEP_BYTES, offset))

        for offset in range(0, self.size, STEP_BYTES):
            await asyncio.to_thread(add, offset)
        return f"sha256:{running.hexdigest()}"

    async def sync(self) -> None:
        """Put the file on disk, with its name and its folder's."""
        # Not by its name, which goes if the upload is cancelled meanwhile.
        await asyncio.to_thread(os.fsync, self._file)
        for folder in self._path.parents[:2]:
            await asyncio.to_thread(_sync_folder, folder)

    def _write(self, data: bytearray) -> None:
        if (free := shutil.disk_usage(self._path.parent).free) - len(data) < RESERVED_BYTES:
            raise DiskFull(
                f"it has {free >> 20} MiB free, and Marram keeps {RESERVED_BYTES >> 20} MiB "
                "for its records"
            )
        before, rest = self.size, memoryview(data)
        while rest:
            written = self._file.write(rest)
            self.size, rest = self.size + written, rest[written:]
        if before // SYNC_BYTES != self.size // SYNC_BYTES:
            os.fdatasync(self._file)


@contextmanager
def growing(blobs: Blobs, name: str) -> Iterator[GrowingFile]:
    """Makes the file if it is missing, and keeps other writers out until the block ends."""
    try:
        path = blobs.path(name)
        with FileIO(path, "a+") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Busy from None
            yield GrowingFile(path, file)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFull(os.strerror(error.errno).lower()) from None
        raise


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
