"""Follows a log file through rotation, whether that copies and truncates it or renames it."""

import os
import re
import stat
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import msgspec

from marram.blobs.archive import milliseconds

CHUNK_BYTES = 1_000_000
"""The most that one read takes, and so the length at which a line is cut."""
MARK_BYTES = 512
# A sandbox writes these folders, and must not be able to point a reader at anything else.
OPEN_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK

KLOG_TIME = re.compile(r"[IWEF](\d\d)(\d\d) (\d\d:\d\d:\d\d\.\d{6}) ")
FULL_TIME = re.compile(r'(?:^time=|"stageTimestamp":)"([0-9T:.-]{19,29}Z)"')


class Cursor(msgspec.Struct, frozen=True):
    offset: int = 0
    mark: int = 0
    """The checksum of the bytes just before `offset`, which finds the file under any name."""


@dataclass(frozen=True)
class Reading:
    lines: list[str]
    cursor: Cursor
    more: bool = False


def read_on(path: Path, cursor: Cursor) -> Reading:
    """Whole lines after `cursor`. At the end of a rotated file, it moves to the current one."""
    with ExitStack() as stack:
        for name, file in _generations(path, stack):
            if name == path.name and (reading := _read(file, cursor)):
                return reading
            if name != path.name and cursor.offset and (rest := _read(file, cursor)):
                return Reading(rest.lines, rest.cursor if rest.more else Cursor(), more=True)
    return Reading([], Cursor(), more=cursor.offset > 0)


def timestamps(lines: Sequence[str], earliest: int, now: datetime) -> Iterator[int]:
    """When each line says that it was written, kept in order and between `earliest` and `now`."""
    stated = [_stated_time(line, now) for line in lines]
    time = next(filter(None, stated), now)
    for own in stated:
        time = own or time
        earliest = max(earliest, milliseconds(min(time, now)))
        yield earliest


def _generations(path: Path, stack: ExitStack) -> Iterator[tuple[str, int]]:
    """The file, and then those that it was rotated to, such as `a.log.1` and `a-DATE.log`."""
    try:
        folder = os.open(path.parent, OPEN_FLAGS | os.O_DIRECTORY)
    except FileNotFoundError:
        return
    stack.callback(os.close, folder)
    names = [entry.name for entry in os.scandir(folder)]
    for name in sorted(names, key=lambda name: name != path.name):
        if name.startswith(path.stem):
            with suppress(FileNotFoundError):
                file = os.open(name, OPEN_FLAGS, dir_fd=folder)
                stack.callback(os.close, file)
                if stat.S_ISREG(os.fstat(file).st_mode):
                    yield name, file


def _read(file: int, cursor: Cursor) -> Reading | None:
    """None if the cursor is not this file's."""
    start = max(0, cursor.offset - MARK_BYTES)
    known = cursor.offset - start
    data = os.pread(file, known + CHUNK_BYTES, start)
    if len(data) < known or zlib.crc32(data[:known]) != cursor.mark:
        return None
    full = len(data) == known + CHUNK_BYTES
    end = data.rfind(b"\n", known) + 1 or (len(data) if full else known)
    lines = data[known:end].decode(errors="replace").split("\n")
    if known and not data[:known].endswith(b"\n"):
        del lines[0]  # The rest of a line that was cut.
    mark = zlib.crc32(data[max(0, end - MARK_BYTES) : end])
    return Reading([line for line in lines if line], Cursor(start + end, mark), full)


def _stated_time(line: str, now: datetime) -> datetime | None:
    with suppress(ValueError):
        if klog := KLOG_TIME.match(line):
            # klog leaves out the year.
            tomorrow = now + timedelta(days=1)
            year = tomorrow.year - (klog[1] + klog[2] > f"{tomorrow:%m%d}")
            return datetime.fromisoformat(f"{year}-{klog[1]}-{klog[2]}T{klog[3]}Z")
        # An audit event's own time comes after any in the objects that it quotes.
        if times := FULL_TIME.findall(line):
            return datetime.fromisoformat(times[-1])
    return None
