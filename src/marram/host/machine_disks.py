"""The disks of a running container machine, and how to keep it from writing to one."""

from dataclasses import dataclass
from pathlib import Path

from marram.linux.holds import Hold
from marram.linux.loop_devices import LoopDevice
from marram.linux.mounts import mounted_folder
from marram.linux.runc import Runc


@dataclass(frozen=True)
class Use:
    """A running machine's first process, and the device by which it has a disk."""

    pid: int
    device: LoopDevice

    @property
    def is_mounted(self) -> bool:
        with mounted_folder(self.pid, self.device.device_number) as folder:
            return folder is not None


def disks_of(runc: Runc, id: str) -> dict[str, Use]:
    if runc.loops(id) is None or (running := runc.find(id)) is None:
        return {}
    return {name: Use(running.pid, device) for name, device in runc.disks(id, running).items()}


async def hold_writers(runc: Runc, id: str, use: Use, seconds: float, note: Path) -> Hold:
    """Freezes the disk's file system. With none, any process may write, so all are paused."""
    with mounted_folder(use.pid, use.device.device_number) as folder:
        if folder is None:
            return await pause(runc, id, seconds, note)
        freeze, thaw = (["fsfreeze", flag, f"/proc/self/fd/{folder}"] for flag in ("-f", "-u"))
        return await Hold.start(freeze, thaw, seconds, note, [folder])


async def pause(runc: Runc, id: str, seconds: float, note: Path) -> Hold:
    return await Hold.start(runc.command("pause", id), runc.command("resume", id), seconds, note)
