"""The installation's real files, as facts, and as a copy that can be put back."""

import os
from dataclasses import dataclass
from pathlib import Path

HEAD_BYTES = 256
"""A volume is empty beyond this, and nothing else is as large as a volume."""
VOLUME_BYTES = 1 << 30


@dataclass(frozen=True)
class _File:
    size: int
    modified: int
    head: bytes


class Files:
    def __init__(self, root):
        self._root = str(root)
        self._seen = {}

    def copy(self):
        """By path, parents first. A folder is None."""
        self._seen = dict(self._walk(self._root))
        return self._seen

    def restore(self, copy):
        present = self.copy()
        for path in reversed(present):
            if path not in copy:
                (os.unlink if present[path] else os.rmdir)(path)
        for path, file in copy.items():
            if file is None and path not in present:
                Path(path).mkdir()
            elif file and file != present.get(path):
                Path(path).write_bytes(file.head)
                os.truncate(path, file.size)
                os.utime(path, ns=(file.modified, file.modified))
        self._seen = copy

    def facts(self):
        for path, file in self.copy().items():
            name = path.removeprefix(self._root)
            if file is None:
                if name.count("/") > 1:
                    yield f"the folder {name}"
            elif name.endswith(".raw"):
                yield f"the file {name}, {file.size} bytes from {file.head.rstrip(bytes(1))}"
            elif name.endswith(("/hosts", ".json")) and "shipped" not in name:
                yield from (f"{name} says {line}" for line in file.head.decode().split("\n"))
            else:
                yield f"the file {name}"

    def _walk(self, folder):
        for entry in os.scandir(folder):
            if entry.is_dir():
                yield entry.path, None
                yield from self._walk(entry.path)
                continue
            status, known = entry.stat(), self._seen.get(entry.path)
            if not known or (known.size, known.modified) != (status.st_size, status.st_mtime_ns):
                with Path(entry.path).open("rb") as file:
                    head = file.read(HEAD_BYTES if status.st_size >= VOLUME_BYTES else None)
                known = _File(status.st_size, status.st_mtime_ns, head)
            yield entry.path, known
