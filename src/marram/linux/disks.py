"""A sandbox's disk: an ext4 file system in a sparse file, which takes only the room it uses."""

from pathlib import Path

from marram.linux.commands import run
from marram.linux.durable import rename_durably

# No inode table, journal or spare superblock is written, so a new disk takes milliseconds.
_FORMAT = (
    *("-q", "-m", "0", "-b", "4096", "-i", "16384", "-J", "size=32"),
    *("-O", "sparse_super2,^resize_inode"),
    *("-E", "lazy_itable_init,lazy_journal_init,nodiscard,num_backup_sb=0,packed_meta_blocks"),
)
MOUNT_OPTIONS = "loop,noinit_itable,discard,noatime"
"""The loop device frees itself with the last mount, and deleted files give their room back."""


def ensure_disk(path: Path, size_gib: int) -> Path:
    """A disk gets its name only once it is formatted, so one with data never is again."""
    if not path.exists():
        draft = path.with_suffix(".draft")
        with draft.open("wb") as file:
            draft.chmod(0o600)
            file.truncate(size_gib << 30)
        run("mkfs.ext4", *_FORMAT, draft)
        rename_durably(draft, path)
    return path
