"""Lines in a few files of bounded size, the oldest of which goes when the newest is full."""

import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import structlog

FILES = 8
MAX_HELD_BYTES = 4 * 1024 * 1024

log = structlog.get_logger()


class Journal:
    """NAME.jsonl is the newest file, and NAME.1.jsonl the one before it.

    No file stays open for longer than a burst, so the operator may move or delete any of them.
    """

    def __init__(self, path: Path, max_bytes: int) -> None:
        self.lost = 0
        """Lines that found no room, on the disk or in memory."""
        self.held: deque[bytes] = deque()
        """Lines that are not yet written."""
        self._held_bytes = 0
        self._paths = [path, *(path.with_suffix(f".{n}{path.suffix}") for n in range(1, FILES))]
        self._file_bytes = max_bytes // FILES
        self._end_is_sound = False
        self._stuck = False
        self._file: int | None = None
        self._size = 0

    def add(self, line: bytes) -> None:
        if self._held_bytes + len(line) > MAX_HELD_BYTES:
            self.lost += 1
        else:
            self.held.append(line + b"\n")
            self._held_bytes += len(line) + 1

    def flush(self) -> bool:
        """Hand the lines to the kernel. Those that the disk refuses are kept for the next try."""
        try:
            return self.write()
        finally:
            self.close()

    def write(self) -> bool:
        """As `flush`, but for one of a burst: it leaves the file open until `close`."""
        try:
            while self.held:
                if not self._fill_newest():
                    self.close()
                    self._rotate()
        except OSError as error:
            if not self._stuck:
                log.error("lines are held in memory", file=str(self._paths[0]), cause=str(error))
            self._stuck, self._end_is_sound = True, False
            self.close()
            return False
        self._stuck = False
        return True

    def close(self) -> None:
        if self._file is not None:
            file, self._file = self._file, None
            os.close(file)

    def contents(self) -> Iterator[bytes]:
        """Whole lines, a file's worth at a time, from the newest to the oldest."""
        yield b"".join(self.held.copy())
        for path in self._paths:
            with suppress(FileNotFoundError):
                text = path.read_bytes()
                yield text[: text.rfind(b"\n") + 1]

    def _fill_newest(self) -> bool:
        """Whether it had room for them all."""
        file = self._open() if self._file is None else self._file
        size, lines = self._size, []
        for line in self.held:
            if size and size + len(line) > self._file_bytes:
                break
            size += len(line)
            lines.append(line)
        text = b"".join(lines)
        whole = text.rfind(b"\n", 0, os.write(file, text)) + 1
        self._size += whole
        self._held_bytes -= whole
        for _ in range(text.count(b"\n", 0, whole)):
            self.held.popleft()
        if whole < len(text):
            os.ftruncate(file, self._size)
            raise OSError("The disk took only part of a line.")
        return not self.held

    def _open(self) -> int:
        if not self._end_is_sound:
            self._mend()
        try:
            self._file = os.open(self._paths[0], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        except FileNotFoundError:
            self._paths[0].parent.mkdir(0o700, parents=True, exist_ok=True)
            return self._open()
        self._size = os.fstat(self._file).st_size
        return self._file

    def _mend(self) -> None:
        """A crash may have left part of a line, which would spoil the next."""
        with suppress(FileNotFoundError), self._paths[0].open("r+b") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 1))
            if file.read() not in (b"", b"\n"):
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
        self._end_is_sound = True

    def _rotate(self) -> None:
        # Up to the first gap, so that a rotation that was cut short drops no second file.
        last = next((n for n, path in enumerate(self._paths) if not path.exists()), FILES - 1)
        for number in range(last, 0, -1):
            self._paths[number - 1].replace(self._paths[number])
