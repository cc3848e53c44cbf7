"""Saves the etcd of this host's members."""

import asyncio
from functools import partial

from marram.blobs.location import OutOfReach
from marram.cloud.database import Database
from marram.cloud.eks.records import MemberStatus
from marram.cloud.eks.restores import ClusterRestore
from marram.cloud.eks.snapshots import ClusterSnapshot, EtcdSnapshot, SavedEtcd, member_of
from marram.cloud.files.object_store import takes_new_files
from marram.cloud.reconciling import Reconciler
from marram.cloud.transaction import Transaction
from marram.host.cluster_restores import Restores
from marram.host.etcd_jobs import EtcdDriver as EtcdDriver
from marram.host.etcd_jobs import etcd_file as etcd_file
from marram.host.etcd_jobs import report
from marram.host.gating import is_here
from marram.host.site import Site
from marram.host.snapshot_files import SnapshotFiles
from marram.host.volume_files import digest_of, require_room
from marram.linux import sparse_files
from marram.linux.commands import CommandFailed
from marram.reconcile.queue import SETTLED, Outcome


def cluster_snapshot_reconcilers(
    database: Database, site: Site, driver: EtcdDriver
) -> list[Reconciler]:
    return [
        Reconciler("etcd-snapshots", ClusterSnapshot, _Saves(database, site, driver).reconcile),
        Reconciler("etcd-restores", ClusterRestore, Restores(database, site, driver).reconcile),
    ]


class _Saves:
    def __init__(self, database: Database, site: Site, driver: EtcdDriver) -> None:
        self._database = database
        self._site = site
        self._driver = driver
        self._files = SnapshotFiles(database, site)

    async def reconcile(self, id: str) -> Outcome:
        tx = self._database.read()
        snapshot, status = tx.get(ClusterSnapshot, id), tx.get(EtcdSnapshot, id)
        if snapshot is None or not is_here(self._site, snapshot):
            return SETTLED
        file = etcd_file(self._site, id)
        if status and (snapshot.deleting or snapshot.state == "failed"):
            await self._driver.clear(id, status.member_id)
            # One that was not saved may still have got there, just before a crash.
            was_sent = status.saved.in_bucket if status.saved else takes_new_files(tx)
            await self._files.erase(file, was_sent=was_sent)
            await self._database.transact(partial(Transaction.delete, record=status))
        elif status and status.saved and status.saved.in_bucket:
            await asyncio.to_thread(sparse_files.erase, file)
        if snapshot.deleting or snapshot.state != "pending":
            return SETTLED
        if status and (status.saved or status.problem):
            return SETTLED
        member = member_of(tx, snapshot.cluster_id, snapshot.host_id)
        if not is_here(self._site, member):
            problem = "Its member of the control plane was replaced meanwhile."
            await report(self._database, EtcdSnapshot(id=id, member_id=member.id), problem=problem)
            return SETTLED
        seen = tx.get(MemberStatus, member.id) or MemberStatus(id=member.id, running=False)
        status = EtcdSnapshot(id=id, member_id=member.id)
        if not (seen.stopped if member.stopped else seen.running):
            if not seen.problem:
                return Outcome(f"its control plane to {'stop' if member.stopped else 'start'}")
            await report(
                self._database, status, problem=f"The control plane does not run. {seen.problem}"
            )
            return SETTLED
        await report(self._database, status)
        try:
            saved = await self._save(id, member.id, running=not member.stopped)
        except (OSError, CommandFailed, OutOfReach) as error:
            await report(self._database, status, problem=str(error))
        else:
            await report(self._database, status, saved=saved)
        return SETTLED

    async def _save(self, id: str, member_id: str, *, running: bool) -> SavedEtcd:
        file = etcd_file(self._site, id)
        await self._driver.clear(id, member_id)
        require_room(self._site)
        file.parent.mkdir(0o700, exist_ok=True)
        async with sparse_files.new_file(file, 0) as draft:
            revision, volume_ids = await self._driver.save(id, member_id, draft, running=running)
        if in_bucket := takes_new_files(self._database.read()):
            await self._files.send(file)
        return SavedEtcd(
            revision=revision,
            stored_bytes=file.stat().st_size,
            digest=await asyncio.to_thread(digest_of, file),
            volume_ids=tuple(volume_ids),
            in_bucket=in_bucket,
        )
