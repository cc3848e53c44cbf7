"""Runs etcd's own tools on a member's data, each time in a short-lived, unprivileged sandbox."""

import asyncio
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from marram.host.api_server_options import CONFIG
from marram.host.control_plane import ETCD_PORT, HAS_PEERS
from marram.host.sandboxes import Sandboxes, guest_command, write_files
from marram.host.site import Site
from marram.host.volume_files import require_room, sync_tree
from marram.linux.oci import SANDBOX_UID, Spec

WORK, DATA, SNAPSHOT = "/run/work", "/run/data", "/run/snapshot.db"
COPY, UNPACKED, RESULT = "copy.db", "unpacked", "result.json"
"""What a job leaves in WORK."""
PATIENCE_SECONDS = 600
POLL_SECONDS = 0.05
WRITE_AHEAD_BYTES = 128 << 20
"""What an etcd sets aside for its log as soon as it starts."""


class EtcdSandboxes:
    def __init__(self, site: Site, sandboxes: Sandboxes) -> None:
        self._site = site
        self._sandboxes = sandboxes

    async def save(
        self, job: str, member_id: str, target: Path, *, running: bool
    ) -> tuple[int, list[str]]:
        member, data = self._sandboxes.folder(member_id), self._data(member_id)
        if not (database := data / "member/snap/db").exists():
            raise OSError(f"{database} does not exist.")
        require_room(self._site, 2 * database.stat().st_size + WRITE_AHEAD_BYTES)
        try:
            if running:
                server = [f"https://127.0.0.1:{ETCD_PORT}", CONFIG]
                await self._run(job, ["save", *server], member_id, {CONFIG: member / "config"}, {})
            elif (member / "config" / HAS_PEERS).exists():
                require_room(self._site, sum(each.stat().st_size for each in data.rglob("*")))
                await self._run(job, ["save-stopped-peer", DATA], None, {DATA: data}, {})
            else:
                await self._run(job, ["save-stopped", DATA], None, {}, {DATA: data})
            await asyncio.to_thread(shutil.move, self._work(job, COPY), target)
            result = json.loads(self._work(job, RESULT).read_text())
            return result["revision"], result["volume_ids"]
        finally:
            await self.clear(job, member_id)

    async def unpack(self, job: str, member_id: str, source: Path, bump: int) -> None:
        # A backup that was restored may have another owner.
        os.chown(source, SANDBOX_UID, SANDBOX_UID)
        await self._run(job, ["unpack", SNAPSHOT, str(bump)], None, {SNAPSHOT: source}, {})
        # A member that was made for this restore has never run.
        write_files(self._data(member_id).parent, {})
        self._work(job, UNPACKED).replace(self._unpacked(job, member_id))
        await asyncio.to_thread(sync_tree, self._unpacked(job, member_id))
        await self._remove_sandbox(job)

    async def replace(self, job: str, member_id: str) -> None:
        unpacked, data = self._unpacked(job, member_id), self._data(member_id)
        if unpacked.exists():
            await _remove_tree(data)
            unpacked.replace(data)
        await asyncio.to_thread(sync_tree, data)

    async def clear(self, job: str, member_id: str) -> None:
        await self._remove_sandbox(job)
        await _remove_tree(self._unpacked(job, member_id))

    async def _run(
        self,
        job: str,
        arguments: list[str],
        network_of: str | None,
        read_only: Mapping[str, Path],
        writable: Mapping[str, Path],
    ) -> None:
        folder, namespace = self._sandboxes.folder(job), self._site.namespace(network_of or job)
        if network_of is None:
            await asyncio.to_thread(namespace.create)
        spec = Spec(
            command=guest_command("etcd_jobs", WORK, *arguments),
            layers=await asyncio.to_thread(self._site.cache.layers, None),
            hostname="etcd",
            network=namespace.path,
            console=folder / "console",
            generation=job,
            folders={WORK: write_files(folder / "work", {}), **writable},
            read_only=read_only,
        )
        await asyncio.to_thread(self._sandboxes.runc.start, job, folder, spec)
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                while await self._sandboxes.generation(job):
                    await asyncio.sleep(POLL_SECONDS)
        except TimeoutError:
            raise OSError(f"etcd's tools did not finish in {PATIENCE_SECONDS} s.") from None
        if not self._work(job, RESULT).exists():
            require_room(self._site)
            raise OSError(self._sandboxes.last_line(job) or "etcd's tools were killed.")

    async def _remove_sandbox(self, job: str) -> None:
        await self._sandboxes.remove(job)
        self._site.namespace(job).delete()

    def _work(self, job: str, name: str) -> Path:
        return self._sandboxes.folder(job) / "work" / name

    def _data(self, member_id: str) -> Path:
        return self._sandboxes.folder(member_id) / "var/etcd"

    def _unpacked(self, job: str, member_id: str) -> Path:
        return self._sandboxes.folder(member_id) / job


async def _remove_tree(folder: Path) -> None:
    if folder.exists():
        await asyncio.to_thread(shutil.rmtree, folder)
