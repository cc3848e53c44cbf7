"""The sandboxes of one installation, such as its machines, control planes and load balancers.

A restarted service adopts those that still run.
"""

import asyncio
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from marram.host.site import Site
from marram.linux.oci import SANDBOX_UID, Spec
from marram.linux.processes import Process
from marram.linux.runc import Runc, Running
from marram.reconcile.queue import waker

STOP_SECONDS = 10.0


class Sandboxes:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._running: dict[str, tuple[Process, str]] = {}

    def folder(self, id: str) -> Path:
        return self._site.state / "sandboxes" / id

    def ids(self) -> list[str]:
        return [path.name for path in self._site.state.glob("sandboxes/*")]

    def started_ids(self) -> list[str]:
        """Those that have not been stopped since, although they may have died."""
        return [path.name for path in self._site.state.glob("runc/*")]

    def started(self, id: str) -> float:
        """When it last did, in seconds since 1970."""
        return (self.folder(id) / "config.json").stat().st_mtime

    def last_line(self, id: str) -> str:
        """Of the console in its own folder. Empty if there is none."""
        console = self.folder(id) / "console"
        text = console.read_text(errors="replace") if console.exists() else ""
        return text.strip().rpartition("\n")[2]

    async def generation(self, id: str) -> str | None:
        """That of the running sandbox, if any. Its exit wakes the reconciler that first asks."""
        if id not in self._running and (found := await asyncio.to_thread(self.runc.find, id)):
            with suppress(ProcessLookupError):
                self._watch(id, found)
        return self._running[id][1] if id in self._running else None

    async def start(self, id: str, spec: Spec) -> None:
        await asyncio.to_thread(self.runc.start, id, self.folder(id), spec)
        if await self.generation(id) is None:
            raise OSError("The sandbox exited as soon as it had started.")

    async def stop(self, id: str, grace_seconds: float = STOP_SECONDS) -> None:
        """Also clears up after one that died, which must be done before it starts again."""
        if not self.folder(id).exists():
            return
        if await self.generation(id) is not None:
            process, _ = self._running[id]
            await asyncio.to_thread(self.runc.thaw, id)
            await process.end(grace_seconds)
        await asyncio.to_thread(self.runc.delete, id)

    async def remove(self, id: str) -> None:
        await self.stop(id, grace_seconds=0)
        if self.folder(id).exists():
            await asyncio.to_thread(shutil.rmtree, self.folder(id))

    @property
    def runc(self) -> Runc:
        return Runc(self._site.runc, self._site.state / "runc", self._site.scope)

    def _watch(self, id: str, found: Running) -> None:
        # Another caller may have found it too, while this one waited for runc.
        if id not in self._running:
            self._running[id] = (process := Process(found.pid)), found.generation
            process.exited.add_done_callback(lambda _: self._running.pop(id))
        if wake := waker.get(None):
            self._running[id][0].exited.add_done_callback(lambda _: wake())


def guest_command(module: str, *arguments: str) -> tuple[str, ...]:
    """catatonit is the first process, and reaps orphans."""
    return ("catatonit", "--", "python3", "-I", "-m", f"marram.guest.{module}", *arguments)


def write_files(folder: Path, files: Mapping[str, str]) -> Path:
    """Fill a folder for an unprivileged sandbox. Each file changes at once, or not at all."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    os.chown(folder, SANDBOX_UID, SANDBOX_UID)
    for name, text in files.items():
        draft = folder / f".{name}"
        draft.write_text(text)
        os.chown(draft, SANDBOX_UID, SANDBOX_UID)
        draft.replace(folder / name)
    return folder
