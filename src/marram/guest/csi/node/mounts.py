"""The node's mounts."""

from dataclasses import dataclass
from pathlib import Path

from marram.guest.csi.node.commands import INIT, on_node


@dataclass(frozen=True)
class Mount:
    path: Path
    device_number: str
    filesystem: str


def mounts() -> list[Mount]:
    # The kubelet's paths have none of the characters that this file escapes.
    rows = (line.split() for line in (INIT / "mountinfo").read_text(errors="replace").splitlines())
    return [Mount(Path(row[4]), row[2], row[row.index("-") + 1]) for row in rows]


def mount_at(path: Path) -> Mount | None:
    return next((mount for mount in reversed(mounts()) if mount.path == path), None)


def is_only_mount(mount: Mount) -> bool:
    return all(each == mount for each in mounts() if each.device_number == mount.device_number)


async def bind(source: Path, target: Path, *, read_only: bool) -> None:
    await on_node("mount", "--bind", *(["--read-only"] if read_only else []), source, target)


async def unmount(path: Path) -> None:
    while mount_at(path):
        await on_node("umount", path)
