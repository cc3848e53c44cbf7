"""CSI's calls on a node's volumes. Each may be repeated, and keeps no state but the mounts."""

import asyncio
import os
from pathlib import Path
from typing import Any

from marram.guest.csi.driver import Failure
from marram.guest.csi.formats import DEFAULT_FILESYSTEM
from marram.guest.csi.node.devices import Device
from marram.guest.csi.node.messages import BYTES, INODES
from marram.guest.csi.node.mounts import bind, is_only_mount, mount_at, unmount
from marram.guest.csi.node.rpc import Answer


class InUse(Failure):
    """The kubelet then leaves the volume's pods running, and asks again at the next mount."""


async def stage(request: Any) -> None:
    context = {pair.key: pair.value for pair in request.context}
    if context.get("partition", "") not in ("", "0"):
        raise Failure("A volume's partition is not supported. Use the whole volume.")
    path, asked = Path(request.staging_path), request.capability.mount
    if request.capability.HasField("block") or mount_at(path):
        return
    options = [option for flags in asked.flags for option in flags.split(",")]
    path.mkdir(parents=True, exist_ok=True)
    filesystem = asked.fs_type.lower() or DEFAULT_FILESYSTEM
    await Device(request.volume_id).mount(path, filesystem, options, context)


async def unstage(request: Any) -> None:
    await unmount(Path(request.path))


async def publish(request: Any) -> None:
    device, target = Device(request.volume_id), Path(request.target_path)
    if mount_at(target):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    if request.capability.HasField("block"):
        source = device.path
        target.touch()
    else:
        source = Path(request.staging_path)
        # A pod that replaces another on its node may find the volume still staged.
        staged = mount_at(source)
        idle_ext = staged and staged.filesystem != "xfs" and is_only_mount(staged)
        if idle_ext and await device.outgrew_ext():
            await unmount(source)
            # This also takes it from pods that have a private copy of the node's mounts.
            source.rmdir()
        await stage(request)
        target.mkdir(exist_ok=True)
    await bind(source, target, read_only=request.readonly)


async def unpublish(request: Any) -> None:
    target = Path(request.path)
    await unmount(target)
    if target.is_dir():
        target.rmdir()
    else:
        target.unlink(missing_ok=True)


async def expand(request: Any) -> Answer:
    device, path = Device(request.volume_id), Path(request.path)
    size, required = await device.size(), request.range.required_bytes
    if size < required:
        raise Failure(f"The volume {device.volume_id} has {size} bytes, of {required} required.")
    if not request.capability.HasField("block"):
        if (mount := mount_at(path)) is None:
            raise Failure(f"The volume {device.volume_id} is not mounted at {path}.")
        try:
            await device.grow_mounted(path, mount.filesystem)
        except Failure as failure:
            raise InUse(
                "The filesystem cannot grow while it is mounted on this node, and will grow when "
                f"its pod is next replaced. {failure}"
            ) from None
    return {"capacity_bytes": size}


async def measure(request: Any) -> Answer:
    if Path(request.path).is_block_device():
        return {"usage": [{"unit": BYTES, "total": await Device(request.volume_id).size()}]}
    facts = await asyncio.to_thread(os.statvfs, request.path)
    space = {
        "total": facts.f_blocks * facts.f_frsize,
        "available": facts.f_bavail * facts.f_frsize,
        "used": (facts.f_blocks - facts.f_bfree) * facts.f_frsize,
    }
    inodes = {
        "total": facts.f_files,
        "available": facts.f_ffree,
        "used": facts.f_files - facts.f_ffree,
    }
    return {"usage": [{"unit": BYTES, **space}, {"unit": INODES, **inodes}]}
