"""Copies a volume that a container machine may be writing, as it was at one instant.

A copy is such an instant if the device took no write while it was made, and the kernel's own
counts say whether it did. Holding the writers still only helps that to come true, so a hold that
fails or lapses can cost a snapshot, but never spoil one.
"""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from marram.host.machine_disks import Use, hold_writers
from marram.host.sandboxes import Sandboxes
from marram.host.site import Site
from marram.host.volume_files import copy_data, volume_file
from marram.linux.commands import run
from marram.linux.holds import Hold
from marram.linux.loop_devices import LoopDevice
from marram.linux.mounts import mounted_folder

HOLD_SECONDS = 30
"""Kubernetes gives up on a node that is silent for 40."""
HELD_ATTEMPTS = 3
SETTLE_SECONDS = 1.0


class ContainerSnapshots:
    def __init__(
        self, site: Site, sandboxes: Sandboxes, turns: defaultdict[str, asyncio.Lock]
    ) -> None:
        self._site = site
        self._sandboxes = sandboxes
        self._turns = turns
        self._holding: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._holds: dict[str, Hold] = {}

    async def take(self, id: str, volume_id: str, target: Path) -> None:
        """An idle volume is copied with no hold, however long that takes."""
        if await self._copy(id, volume_id, target):
            return
        for _ in range(HELD_ATTEMPTS):
            async with self._held(id, volume_id):
                lapses = time.monotonic() + HOLD_SECONDS - 1
                if await self._copy(id, volume_id, target):
                    return
            if time.monotonic() > lapses:
                break
        raise OSError(
            f"{id} went on writing to {volume_id}, and its writers can be held for only "
            f"{HOLD_SECONDS} s. Stop them or detach the volume, and take another snapshot."
        )

    async def let_go(self, id: str) -> None:
        """For a machine that is about to stop, in its turn."""
        if hold := self._holds.pop(id, None):
            await hold.end()
        self._holding.pop(id, None)
        await self.mend(id)

    async def mend(self, id: str) -> None:
        """Ends a hold whose shell was killed together with the service. Also in its turn."""
        if id not in self._holds:
            for note in self._sandboxes.folder(id).glob("*.held"):
                await asyncio.to_thread(self._sandboxes.runc.thaw, id, note.stem)
                note.unlink(missing_ok=True)

    async def _copy(self, id: str, volume_id: str, target: Path) -> bool:
        async with self._turns[id]:
            await self.mend(id)
            device = await asyncio.to_thread(self._flushed, id, volume_id)
        source = volume_file(self._site, volume_id)
        before = _history(device, source)
        return before is not None and await copy_data(
            self._site, volume_id, target, lambda: _history(device, source) == before
        )

    @asynccontextmanager
    async def _held(self, id: str, volume_id: str) -> AsyncIterator[None]:
        async with self._holding[id], AsyncExitStack() as stack:
            async with self._turns[id]:
                if hold := await self._hold(id, volume_id):
                    self._holds[id] = hold
                    stack.callback(self._holds.pop, id, None)
                    stack.push_async_callback(hold.end)
            yield

    async def _hold(self, id: str, volume_id: str) -> Hold | None:
        if (use := await asyncio.to_thread(self._use_of, id, volume_id)) is None:
            return None
        note = self._sandboxes.folder(id) / f"{volume_id}.held"
        return await hold_writers(self._sandboxes.runc, id, use, HOLD_SECONDS, note)

    def _use_of(self, id: str, volume_id: str) -> Use | None:
        runc = self._sandboxes.runc
        loops, running = runc.loops(id), runc.find(id)
        device = loops.find(volume_id) if loops else None
        return Use(running.pid, device) if running and device else None

    def _flushed(self, id: str, volume_id: str) -> LoopDevice | None:
        """So that the copy has all that was written before it was asked for."""
        if (use := self._use_of(id, volume_id)) is None:
            return None
        with mounted_folder(use.pid, use.device.device_number) as folder:
            if folder is not None:
                run("sync", "--file-system", f"/proc/{os.getpid()}/fd/{folder}")
        use.device.flush()
        deadline = time.monotonic() + SETTLE_SECONDS
        while use.device.is_being_written and time.monotonic() < deadline:
            time.sleep(0.01)
        return use.device


def _history(device: LoopDevice | None, file: Path) -> tuple[int, int] | None:
    """The same at two times only if nothing was written between. None if that cannot be told.

    The file's time covers a machine that boots meanwhile, and so has another device.
    """
    modified = file.stat().st_mtime_ns
    if device is None:
        return modified, 0
    with suppress(OSError):
        changed = device.sectors_changed
        if not device.is_being_written and device.sectors_changed == changed:
            return modified, changed
    return None
