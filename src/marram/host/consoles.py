"""Bounds what sandboxes print, which would otherwise fill the host's disk."""

import os
from contextlib import suppress
from pathlib import Path

MAX_BYTES = 4 * 1024 * 1024
KEPT_BYTES = 256 * 1024


def trim_console(path: Path) -> None:
    """In place, since the sandbox holds it open to append. A line printed meanwhile may be lost."""
    with suppress(FileNotFoundError), path.open("r+b") as console:
        if console.seek(0, os.SEEK_END) > MAX_BYTES:
            console.seek(-KEPT_BYTES, os.SEEK_END)
            end = console.read(KEPT_BYTES)
            console.seek(0)
            console.write(end)
            console.truncate()
