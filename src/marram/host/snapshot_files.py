"""Takes the file of a snapshot to the object store, and fetches one from there or from a peer."""

import asyncio
import hmac
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from marram.blobs import sparse_objects
from marram.blobs.location import OutOfReach
from marram.blobs.sealed import Unreadable
from marram.blobs.transfers import aside, stepped
from marram.cloud.database import Database
from marram.cloud.ec2.volume_records import Snapshot, SnapshotStatus
from marram.cloud.files.object_store import STORE_ID, object_of
from marram.cloud.files.peers import ask_host
from marram.cloud.files.questions import Extents, NextExtents
from marram.cloud.files.records import ObjectStore, keeper_of
from marram.cloud.record import Record
from marram.host.gating import is_here
from marram.host.site import Site
from marram.host.volume_files import copy_data, require_room, volume_file
from marram.linux import sparse_files


@dataclass(frozen=True)
class SnapshotFiles:
    """A `file` is given by the path that it has, or would have, on this host."""

    database: Database
    site: Site

    async def send(self, file: Path) -> None:
        bucket, name = object_of(self.database.read(), self._name(file))
        key = self._key(name)

        def steps() -> Iterator[None]:
            with file.open("rb") as source:
                pieces = sparse_files.stored_pieces(source.fileno(), sparse_objects.PIECE_BYTES)
                yield from bucket.write(name, sparse_objects.pack(file.stat().st_size, pieces, key))

        await stepped(steps())

    async def erase(self, file: Path, *, was_sent: bool) -> None:
        await asyncio.to_thread(sparse_files.erase, file)
        if was_sent:
            bucket, name = object_of(self.database.read(), self._name(file))
            await aside(bucket.delete, name)

    async def fill(self, id: str, target: Path) -> None:
        """An empty file, with the data of a volume's snapshot."""
        tx, file = self.database.read(), volume_file(self.site, id)
        snapshot, status = tx.get(Snapshot, id), tx.get(SnapshotStatus, id)
        if snapshot is None or status is None or status.state != "completed":
            raise OSError(f"The snapshot {id} is gone. {(status and status.problem) or ''}".strip())
        if status.in_bucket:
            await self.download(file, target)
        elif not is_here(self.site, snapshot):
            await self.fetch(snapshot, file, target)
        else:
            try:
                await copy_data(self.site, id, target)
            except FileNotFoundError:
                if is_here(self.site, self.database.read().require(Snapshot, id)):
                    raise
                raise OutOfReach(f"The snapshot {id} has just moved to another host.") from None

    async def download(self, file: Path, target: Path) -> None:
        bucket, name = object_of(self.database.read(), self._name(file))
        await asyncio.to_thread(os.truncate, target, 0)
        steps = sparse_objects.unpack(bucket.open(name), self._key(name), target)
        try:
            await stepped(steps, lambda: require_room(self.site))
        except Unreadable:
            raise OSError(
                f"The snapshot is damaged: {bucket.location} gives something else as {name} than "
                "what was stored."
            ) from None

    async def fetch(self, record: Record, file: Path, target: Path) -> None:
        """From the host that keeps `record`."""
        keeper = keeper_of(self.database.read(), record)
        await asyncio.to_thread(os.truncate, target, 0)
        offset: int | None = 0
        sizes = set()
        while offset is not None:
            question = NextExtents(about=record.key, name=self._name(file), offset=offset)
            extents = await ask_host(self.database, self.site.blobs, keeper, question)
            sizes.add(extents.size)
            if len(sizes) > 1:
                raise OutOfReach(f"{question.name} changed while it was copied.")
            require_room(self.site)
            await asyncio.to_thread(_write, target, extents)
            offset = extents.rest

    def _name(self, file: Path) -> str:
        return str(file.relative_to(self.site.state))

    def _key(self, name: str) -> bytes:
        """Each object has its own, so that none can pass for another."""
        store = self.database.read().require(ObjectStore, STORE_ID)
        return hmac.digest(store.sealing_key, name.encode(), "sha256")


def _write(target: Path, extents: Extents) -> None:
    with target.open("r+b") as file:
        file.truncate(extents.size)
        for offset, piece in extents.pieces:
            file.seek(offset)
            file.write(piece)
