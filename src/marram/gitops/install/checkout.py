"""A checkout's files as they are now, which is how they were checked."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from marram.gitops.errors import RenderError
from marram.gitops.programs import run
from marram.gitops.sync.checkouts import MOST_BYTES, Files, pack

MOST_UNPACKED_BYTES = 256 << 20


@dataclass(frozen=True)
class Packed:
    content: bytes
    commit: str | None
    """Of a git checkout that has no changes."""


def pack_checkout(top: Path) -> Packed:
    files: Files = {}
    size = 0
    for path in _paths(top):
        name = str(path.relative_to(top))
        if not name.isprintable():
            continue
        if path.is_symlink():
            files[name] = path.readlink()
        elif path.is_file():
            if (size := size + path.stat().st_size) > MOST_UNPACKED_BYTES:
                raise _too_large(top)
            files[name] = path.read_bytes()
    if len(content := pack(files)) > MOST_BYTES:
        raise _too_large(top)
    return Packed(content, _commit(top))


def _paths(top: Path) -> Iterator[Path]:
    """All that git does not ignore, submodules included."""
    if not (top / ".git").exists():
        paths = list(top.iterdir())
    else:
        listing = _git(top, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        paths = [top / name for name in listing.split("\0") if name]
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            yield from _paths(path)
        else:
            yield path


def _commit(top: Path) -> str | None:
    if not (top / ".git").exists() or _git(top, "status", "--porcelain"):
        return None
    return _git(top, "rev-list", "--max-count=1", "--ignore-missing", "HEAD").strip() or None


def _git(top: Path, *arguments: str) -> str:
    return os.fsdecode(run("git", "--no-optional-locks", *arguments, folder=top, online={}))


def _too_large(top: Path) -> RenderError:
    return RenderError(
        f"{top} is too large to copy into a cluster: over {MOST_BYTES >> 20} MiB packed, or "
        f"{MOST_UNPACKED_BYTES >> 20} MiB unpacked. Push it, and install with --from-remote."
    )
