"""Files that a power cut leaves as they were or as they became, and never in between."""

import os
from pathlib import Path


def sync(path: Path) -> None:
    """A file's data, or a folder's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def rename_durably(draft: Path, path: Path) -> None:
    sync(draft)
    draft.replace(path)
    sync(path.parent)


def write_durably(path: Path, data: str | bytes, mode: int = 0o600) -> None:
    draft = path.with_name(f"{path.name}.draft")
    draft.touch(mode)
    draft.chmod(mode)
    draft.write_bytes(data.encode() if isinstance(data, str) else data)
    rename_durably(draft, path)
