"""Volumes in a running QEMU, which is handed each as an open file and can open none by itself.

A volume takes a slot N of one bus. All that is known of it is in the names of QEMU's block nodes:
the device and the node `disk-N` lie on the file `VOLUME-N`. So any call may be cut short.
"""

import asyncio
import errno
import fcntl
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from marram.host.machines import Plug
from marram.linux.qmp import Monitor, Refused

BUS = "volumes"
SLOTS = range(1, 32)
DISK_DEVICE = {"driver": "virtio-blk-pci-non-transitional", "werror": "enospc", "num-queues": 1}
"""A write that finds the host's disk full pauses the guest, and is tried again."""
_DEVICES = "/machine/peripheral"
_NOTHING = {"driver": "null-co", "size": 0}


def serial_of(plug: Plug) -> str:
    return plug.volume_id.replace("-", "")


def file_node(name: str, *, direct: bool = False) -> dict[str, Any]:
    options = {"locking": "off", "discard": "unmap", "cache": {"direct": direct}}
    return {"driver": "file", "filename": name, **options}


def open_disk(path: Path) -> int:
    """Past the host's page cache, where the file system allows."""
    try:
        return os.open(path, os.O_RDWR | os.O_DIRECT)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return os.open(path, os.O_RDWR)


def is_direct(file: int) -> bool:
    return bool(fcntl.fcntl(file, fcntl.F_GETFL) & os.O_DIRECT)


class QemuVolumes:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    async def has(self, plug: Plug) -> bool:
        return _slot_of(plug, await self._nodes()) is not None

    async def plug(self, plug: Plug, path: Path) -> None:
        await self.mend()
        nodes = await self._nodes()
        if (slot := _slot_of(plug, nodes)) is None:
            slot = _free_slot(nodes)
            async with _opened(path) as file:
                await self._add_file(f"{plug.volume_id}-{slot}", file)
        await self.end_copy(slot)
        disk, below = f"disk-{slot}", f"{plug.volume_id}-{slot}"
        if disk not in nodes:
            await self._monitor("blockdev-add", _disk_node(slot, below, plug.size))
        elif plug.size is None and (size := path.stat().st_size) > nodes[disk]:
            await self._monitor("block_resize", {"node-name": disk, "size": size})
        elif plug.size is not None and plug.size > nodes[disk]:
            await self._widen(slot, plug.size)
        if disk not in await self._devices():
            place = {"id": disk, "bus": BUS, "addr": f"{slot:x}"}
            device = DISK_DEVICE | place | {"drive": disk, "serial": serial_of(plug)}
            await self._monitor("device_add", device)

    async def unplug(self, plug: Plug) -> None:
        """It needs no consent: a guest that keeps the device is left with an empty one."""
        await self.mend()
        if (slot := _slot_of(plug, await self._nodes())) is not None:
            await self.end_copy(slot)
            await self._monitor("blockdev-add", _NOTHING | {"node-name": f"nothing-{slot}"})
            await self.mend()

    async def begin_copy(self, plug: Plug, target: Path) -> int | None:
        """The volume's slot, if it is plugged. From now on the guest's writes go to both."""
        await self.mend()
        nodes = await self._nodes()
        if (slot := _slot_of(plug, nodes)) is None or f"disk-{slot}" not in nodes:
            return None
        await self.end_copy(slot)
        for size in (0, nodes[f"disk-{slot}"]):
            await asyncio.to_thread(os.truncate, target, size)
        async with _opened(target) as file:
            await self._add_file(copy := f"copy-{slot}", file)
        ends = {"job-id": copy, "device": f"disk-{slot}", "target": copy}
        manner = {"sync": "full", "copy-mode": "write-blocking", "auto-dismiss": False}
        await self._monitor("blockdev-mirror", ends | manner)
        return slot

    async def finish_copy(self, slot: int) -> bool:
        """Whether the copy is whole, as the volume was at one instant. Else ask again."""
        job = await self._job(slot) or {"status": "concluded", "error": "It was lost."}
        if job["status"] == "ready":
            # Of a mirror that has caught up, this keeps the target.
            await self._monitor("block-job-cancel", {"device": job["id"]})
        if job["status"] != "concluded":
            return False
        await self.end_copy(slot)
        if "error" in job:
            raise OSError(f"QEMU could not copy it. {job['error']:.300}")
        return True

    async def end_copy(self, slot: int) -> None:
        async with asyncio.timeout(60):
            while job := await self._job(slot):
                ending = "job-dismiss" if job["status"] == "concluded" else "job-cancel"
                with suppress(Refused):  # It may have moved on meanwhile.
                    await self._monitor(ending, {"id": job["id"]})
                await asyncio.sleep(0.01)
        if f"copy-{slot}" in await self._nodes():
            await self._monitor("blockdev-del", {"node-name": f"copy-{slot}"})

    async def _widen(self, slot: int, size: int) -> None:
        """For a file that is longer than its volume, and so must not be resized.

        QEMU tells a guest of a new size only when it resizes a file. So while the guest is paused,
        the disk lies on a stand-in for a moment, which is resized in its place.
        """
        with os.fdopen(os.memfd_create("stand-in"), "r+b") as stand_in:
            stand_in.truncate(size)
            await self._add_file(f"stand-in-{slot}", stand_in.fileno())
        await self.mend()

    async def mend(self) -> None:
        """Finishes each widening and each unplugging that has begun."""
        nodes = await self._nodes()
        files = {name.rpartition("-")[2]: name for name in nodes if name.startswith("vol-")}
        for slot in SLOTS:
            if f"stand-in-{slot}" in nodes:
                await self._resize_through(slot, files[str(slot)], nodes[f"stand-in-{slot}"])
            elif f"nothing-{slot}" in nodes:
                await self._empty(slot, nodes.keys() & {f"disk-{slot}", files.get(str(slot), "")})

    async def _resize_through(self, slot: int, file: str, size: int) -> None:
        stand_in = f"stand-in-{slot}"
        await self._monitor("stop")
        try:
            # The sandbox's init would set such a guest going while its disk is the stand-in.
            if (await self._monitor("query-status"))["status"] == "io-error":
                raise Refused("It cannot grow while its machine waits for room on the host's disk.")
            await self._monitor("blockdev-reopen", {"options": [_disk_node(slot, stand_in, None)]})
        except Refused:
            await self._drop(stand_in)
            raise
        await self._monitor("block_resize", {"node-name": f"disk-{slot}", "size": size})
        await self._monitor("blockdev-reopen", {"options": [_disk_node(slot, file, size)]})
        await self._drop(stand_in)

    async def _drop(self, stand_in: str) -> None:
        await self._monitor("cont")
        await self._monitor("blockdev-del", {"node-name": stand_in})

    async def _empty(self, slot: int, former_nodes: set[str]) -> None:
        """Unlike reopening the disk, this works with a file that can no longer be flushed."""
        device, nothing = f"disk-{slot}", f"nothing-{slot}"
        if former_nodes and device in await self._devices():
            path = f"{_DEVICES}/{device}/virtio-backend"
            await self._monitor("qom-set", {"path": path, "property": "drive", "value": nothing})
        for node in sorted(former_nodes):
            await self._monitor("blockdev-del", {"node-name": node})
        # The guest gives the device up in its own time, and till then the slot stays taken.
        with suppress(Refused):
            await self._monitor("device_del", {"id": device})
        with suppress(Refused):
            await self._monitor("blockdev-del", {"node-name": nothing})

    async def _add_file(self, name: str, file: int) -> None:
        number = (await self._monitor("add-fd", files=[file]))["fdset-id"]
        node = file_node(f"/dev/fdset/{number}", direct=is_direct(file))
        try:
            await self._monitor("blockdev-add", node | {"node-name": name})
        finally:
            # Also those that an earlier call left, which would keep their volumes open.
            for each in await self._monitor("query-fdsets"):
                with suppress(Refused):
                    await self._monitor("remove-fd", {"fdset-id": each["fdset-id"]})

    async def _nodes(self) -> dict[str, int]:
        """Their sizes."""
        nodes = await self._monitor("query-named-block-nodes", {"flat": True})
        return {node["node-name"]: node["image"]["virtual-size"] for node in nodes}

    async def _devices(self) -> set[str]:
        found = await self._monitor("qom-list", {"path": _DEVICES})
        return {each["name"] for each in found}

    async def _job(self, slot: int) -> dict[str, Any] | None:
        jobs = await self._monitor("query-jobs")
        return next((job for job in jobs if job["id"] == f"copy-{slot}"), None)


def _slot_of(plug: Plug, nodes: dict[str, int]) -> int | None:
    return next((slot for slot in SLOTS if f"{plug.volume_id}-{slot}" in nodes), None)


def _free_slot(nodes: dict[str, int]) -> int:
    taken = {name.rpartition("-")[2] for name in nodes if name.startswith(("vol-", "nothing-"))}
    if free := [slot for slot in SLOTS if str(slot) not in taken]:
        return free[0]
    raise OSError("The guest has not given up the devices of its former volumes. Reboot it.")


def _disk_node(slot: int, file: str, size: int | None) -> dict[str, Any]:
    node = {"driver": "raw", "node-name": f"disk-{slot}", "file": file, "discard": "unmap"}
    return node if size is None else {**node, "size": size}


@asynccontextmanager
async def _opened(path: Path) -> AsyncIterator[int]:
    file = await asyncio.to_thread(open_disk, path)
    try:
        yield file
    finally:
        await asyncio.to_thread(os.close, file)
