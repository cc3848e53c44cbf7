"""A private folder of results, each named by a digest of all that it was made from.

An entry is made aside and renamed into place, so processes may share the folder.
"""

import hashlib
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import msgspec

KEPT_SECONDS = 7 * 24 * 3600

_FORMAT = 1


def digest(*inputs: Any) -> str:
    return hashlib.sha256(msgspec.msgpack.encode([_FORMAT, *inputs])).hexdigest()


class ContentCache:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(0o700, parents=True, exist_ok=True)  # renders hold Secrets
        self.folder = folder.resolve()
        self._locks: WeakValueDictionary[str, threading.Condition] = WeakValueDictionary()
        self._guard = threading.Lock()

    def entry(self, key: str, make: Callable[[Path], Path]) -> Path:
        """Unless the entry exists, `make` gets a scratch folder, and names what in it to keep."""
        path = self.folder / key
        with self.lock(key):
            try:
                os.utime(path)
            except FileNotFoundError:
                with self.scratch() as scratch:
                    made = make(scratch)
                    try:
                        made.rename(path)
                    except OSError:
                        if not path.exists():  # otherwise another process was first
                            raise
        return path

    def lock(self, key: str) -> threading.Condition:
        with self._guard:
            return self._locks.setdefault(key, threading.Condition())

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.folder, prefix="scratch-") as folder:
            yield Path(folder)

    def trim(self, unused_seconds: float = KEPT_SECONDS) -> None:
        for path in self.folder.iterdir():
            with self.lock(path.name), suppress(FileNotFoundError):
                if path.lstat().st_mtime < time.time() - unused_seconds:
                    with self.scratch() as scratch:
                        path.rename(scratch / "unused")
