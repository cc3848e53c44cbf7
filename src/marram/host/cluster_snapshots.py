"""Saves the etcd of this host's clusters, and brings it back with their volumes' data."""

import asyncio
import shutil
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from marram.cloud.database import Database
from marram.cloud.ec2.volume_records import SnapshotStatus
from marram.cloud.eks.records import MemberStatus
from marram.cloud.eks.restores import REVISIONS_APART, ClusterRestore, RestoreStatus
from marram.cloud.eks.snapshots import (
    ClusterSnapshot,
    EtcdSnapshot,
    SavedEtcd,
    member_of,
    saved_etcd,
)
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import Record
from marram.cloud.transaction import Transaction
from marram.host.site import Site
from marram.host.volume_files import (
    copy_data,
    digest_of,
    require_intact,
    require_room,
    unpacked_file,
    unpacked_folder,
    volume_file,
)
from marram.linux import sparse_files
from marram.linux.commands import CommandFailed
from marram.reconcile.queue import SETTLED, Outcome


class EtcdDriver(Protocol):
    """Every call may be repeated, or cut short by a crash. A `job` is a snapshot or a restore."""

    async def save(
        self, job: str, member_id: str, target: Path, *, running: bool
    ) -> tuple[int, list[str]]:
        """Fill an empty file, and prove that it restores, or raise OSError.

        Returns its revision, and the ids of the volumes that its PersistentVolumes name.
        """

    async def unpack(self, job: str, member_id: str, source: Path, bump: int) -> None:
        """Beside the member's own data, with its revision raised by `bump`. Or raise OSError."""

    async def replace(self, job: str, member_id: str) -> None:
        """Make what was unpacked the data of the member, which is stopped. It needs no room."""

    async def clear(self, job: str, member_id: str) -> None:
        """Remove whatever the job has left, running or unpacked."""


def etcd_file(site: Site, snapshot_id: str) -> Path:
    return site.state / "cluster-snapshots" / f"{snapshot_id}.db"


def cluster_snapshot_reconcilers(
    database: Database, site: Site, driver: EtcdDriver
) -> list[Reconciler]:
    return [
        Reconciler("etcd-snapshots", ClusterSnapshot, _Saves(database, site, driver).reconcile),
        Reconciler("etcd-restores", ClusterRestore, _Restores(database, site, driver).reconcile),
    ]


class _Saves:
    def __init__(self, database: Database, site: Site, driver: EtcdDriver) -> None:
        self._database = database
        self._site = site
        self._driver = driver

    async def reconcile(self, id: str) -> Outcome:
        tx = self._database.read()
        snapshot, status = tx.get(ClusterSnapshot, id), tx.get(EtcdSnapshot, id)
        if snapshot is None:
            return SETTLED
        if status and (snapshot.deleting or snapshot.state == "failed"):
            await self._driver.clear(id, status.member_id)
            await asyncio.to_thread(sparse_files.erase, etcd_file(self._site, id))
            await self._database.transact(partial(Transaction.delete, record=status))
        if snapshot.deleting or snapshot.state != "pending":
            return SETTLED
        if status and (status.saved or status.problem):
            return SETTLED
        member = member_of(tx, snapshot.cluster_id)
        seen = tx.get(MemberStatus, member.id) or MemberStatus(id=member.id, running=False)
        status = EtcdSnapshot(id=id, member_id=member.id)
        if not (seen.stopped if member.stopped else seen.running):
            if not seen.problem:
                return Outcome(f"its control plane to {'stop' if member.stopped else 'start'}")
            await _report(
                self._database, status, problem=f"The control plane does not run. {seen.problem}"
            )
            return SETTLED
        await _report(self._database, status)
        try:
            saved = await self._save(id, member.id, running=not member.stopped)
        except (OSError, CommandFailed) as error:
            await _report(self._database, status, problem=str(error))
        else:
            await _report(self._database, status, saved=saved)
        return SETTLED

    async def _save(self, id: str, member_id: str, *, running: bool) -> SavedEtcd:
        file = etcd_file(self._site, id)
        await self._driver.clear(id, member_id)
        require_room(self._site)
        file.parent.mkdir(0o700, exist_ok=True)
        async with sparse_files.new_file(file, 0) as draft:
            revision, volume_ids = await self._driver.save(id, member_id, draft, running=running)
        return SavedEtcd(
            revision=revision,
            stored_bytes=file.stat().st_size,
            digest=await asyncio.to_thread(digest_of, file),
            volume_ids=tuple(volume_ids),
        )


class _Restores:
    def __init__(self, database: Database, site: Site, driver: EtcdDriver) -> None:
        self._database = database
        self._site = site
        self._driver = driver

    async def reconcile(self, id: str) -> Outcome:
        tx = self._database.read()
        restore, status = tx.get(ClusterRestore, id), tx.get(RestoreStatus, id)
        if restore is None:
            return SETTLED
        if restore.ended or restore.deleting:
            if status:
                await self._clear(status)
                await self._database.transact(partial(Transaction.delete, record=status))
            return SETTLED
        status = status or RestoreStatus(id=id, member_id=member_of(tx, restore.cluster_id).id)
        if status.state == "unpacking":
            await _report(self._database, status)
            try:
                await self._unpack(restore, status)
            except (OSError, CommandFailed) as error:
                # A full disk needs its room back before the cause can be written.
                await self._clear(status)
                await _report(self._database, status, state="refused", problem=str(error))
            else:
                await _report(self._database, status, state="unpacked")
        elif status.state == "unpacked" and restore.phase == "replacing":
            await self._driver.replace(id, status.member_id)
            await _report(self._database, status, state="replaced")
        return SETTLED

    async def _unpack(self, restore: ClusterRestore, status: RestoreStatus) -> None:
        """Each volume takes its own file later, in its own turn."""
        tx, site = self._database.read(), self._site
        volumes = tx.require(ClusterSnapshot, restore.snapshot_id).volumes or ()
        copies = {each.volume.id: tx.require(SnapshotStatus, each.snapshot_id) for each in volumes}
        etcd, source = saved_etcd(tx, restore.snapshot_id), etcd_file(site, restore.snapshot_id)
        assert etcd
        await self._clear(status)
        await require_intact(source, etcd.digest, "etcd")
        require_room(site, etcd.stored_bytes)
        bump = restore.number * REVISIONS_APART - etcd.revision
        await self._driver.unpack(restore.id, status.member_id, source, bump)
        unpacked_folder(site, restore.id).mkdir(0o700)
        for volume_id, copy in copies.items():
            source = volume_file(site, copy.id)
            await require_intact(source, copy.digest, volume_id)
            target = unpacked_file(site, restore.id, volume_id)
            async with sparse_files.new_file(target, source.stat().st_size) as draft:
                await copy_data(site, copy.id, draft)

    async def _clear(self, status: RestoreStatus) -> None:
        await self._driver.clear(status.id, status.member_id)
        if (folder := unpacked_folder(self._site, status.id)).exists():
            await asyncio.to_thread(shutil.rmtree, folder)


async def _report(database: Database, status: Record, **changes: Any) -> None:
    def write(tx: Transaction) -> None:
        if not all(map(tx.by_key, status.uses())):
            raise LookupError(f"{status.id} was deleted meanwhile.")
        tx.update(tx.by_key(status.key) or status, **changes)

    await database.transact(write)
