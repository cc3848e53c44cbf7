"""Unpacks this host's share of a cluster's restore, and puts the member's etcd in place."""

import asyncio
import shutil
from functools import partial

from marram.blobs.location import OutOfReach
from marram.cloud.database import Database
from marram.cloud.ec2.volume_records import Snapshot, SnapshotStatus
from marram.cloud.eks.restores import (
    REVISIONS_APART,
    ClusterRestore,
    RestoreStatus,
    UnpackedVolumes,
    host_for_restored,
)
from marram.cloud.eks.snapshots import (
    ClusterSnapshot,
    SavedVolume,
    member_of,
    saved_etcd,
)
from marram.cloud.hosts import host_label, is_lost, is_up
from marram.cloud.transaction import Transaction
from marram.host.etcd_jobs import EtcdDriver, etcd_file, report
from marram.host.gating import is_here
from marram.host.site import Site
from marram.host.snapshot_files import SnapshotFiles
from marram.host.volume_files import (
    require_intact,
    require_room,
    unpacked_file,
    unpacked_folder,
    volume_file,
    volumes_folder,
)
from marram.linux import sparse_files
from marram.linux.commands import CommandFailed
from marram.reconcile.queue import SETTLED, Outcome


class Restores:
    def __init__(self, database: Database, site: Site, driver: EtcdDriver) -> None:
        self._database = database
        self._site = site
        self._driver = driver
        self._files = SnapshotFiles(database, site)

    async def reconcile(self, id: str) -> Outcome:
        tx = self._database.read()
        restore, status = tx.get(ClusterRestore, id), tx.get(RestoreStatus, id)
        if restore is None:
            return SETTLED
        if restore.ended or restore.deleting:
            await self._end(id, status)
            return SETTLED
        if status is None:
            status = _plan(tx, restore)
            if self._is(status.host_id):
                await report(self._database, status)
        elif not self._is(status.host_id):
            await self._help(restore, status)
        elif status.state == "unpacking":
            return await self._lead(restore, status)
        elif status.state == "unpacked" and restore.phase == "replacing":
            await self._driver.replace(id, status.member_id)
            await report(self._database, status, state="replaced")
        return SETTLED

    async def _lead(self, restore: ClusterRestore, status: RestoreStatus) -> Outcome:
        """The member's host comes last, so that its word stands for all."""
        tx, problem = self._database.read(), None
        for host_id in sorted(set(status.volume_hosts.values()) - {status.host_id or ""}):
            share = tx.get(UnpackedVolumes, UnpackedVolumes.id_for(restore.id, host_id))
            if not is_up(tx, host_id):
                problem = f"The host {host_label(tx, host_id)} is down."
            elif share is None:
                return Outcome(f"the host {host_label(tx, host_id)} to unpack its volumes")
            if problem := problem or (share.problem if share else None):
                break
        if problem := problem or await self._unpack(restore, status):
            await report(self._database, status, state="refused", problem=problem)
        else:
            await report(self._database, status, state="unpacked")
        return SETTLED

    async def _help(self, restore: ClusterRestore, status: RestoreStatus) -> None:
        tx, host_id = self._database.read(), self._site.host_id
        share = UnpackedVolumes(id=UnpackedVolumes.id_for(restore.id, host_id), owner=restore.key)
        if status.state != "unpacking" or status.host_id is None:
            return
        if is_lost(tx, status.host_id):
            problem = f"The host {host_label(tx, status.host_id)} was lost."
            await report(self._database, status, state="refused", problem=problem)
        elif host_id in status.volume_hosts.values() and not tx.by_key(share.key):
            await report(self._database, share, problem=await self._unpack(restore, status))

    async def _end(self, id: str, status: RestoreStatus | None) -> None:
        if status:
            await self._clear(status)
            if self._is(status.host_id) or is_lost(self._database.read(), status.host_id or ""):
                await self._database.transact(partial(Transaction.delete, record=status))
        else:
            await self._clear_volumes(id)

    async def _unpack(self, restore: ClusterRestore, status: RestoreStatus) -> str | None:
        """This host's share, or why that failed. Each volume takes its file in its own turn."""
        try:
            await self._clear(status)
            volumes_folder(self._site).mkdir(0o700, exist_ok=True)
            unpacked_folder(self._site, restore.id).mkdir(0o700)
            if self._is(status.host_id):
                await self._unpack_etcd(restore, status)
            snapshot = self._database.read().require(ClusterSnapshot, restore.snapshot_id)
            for each in snapshot.volumes or ():
                if self._is(status.volume_hosts.get(each.volume.id)):
                    await self._unpack_volume(restore, each)
        except (OSError, CommandFailed, OutOfReach) as error:
            # A full disk needs its room back before the cause can be written.
            await self._clear(status)
            return str(error)
        return None

    async def _unpack_etcd(self, restore: ClusterRestore, status: RestoreStatus) -> None:
        tx, site = self._database.read(), self._site
        snapshot = tx.require(ClusterSnapshot, restore.snapshot_id)
        if (etcd := saved_etcd(tx, snapshot.id)) is None:
            raise OSError(snapshot.problem)
        source = file = etcd_file(site, snapshot.id)
        if etcd.in_bucket or not is_here(site, snapshot):
            (source := unpacked_folder(site, restore.id) / file.name).touch(0o600)
            if etcd.in_bucket:
                await self._files.download(file, source)
            else:
                await self._files.fetch(snapshot, file, source)
        await require_intact(source, etcd.digest, "etcd")
        require_room(site, etcd.stored_bytes)
        bump = restore.number * REVISIONS_APART - etcd.revision
        await self._driver.unpack(restore.id, status.member_id, source, bump)

    async def _unpack_volume(self, restore: ClusterRestore, saved: SavedVolume) -> None:
        tx, site = self._database.read(), self._site
        copy = tx.require(Snapshot, saved.snapshot_id)
        status = tx.require(SnapshotStatus, copy.id)
        is_local = status.state == "completed" and not status.in_bucket and is_here(site, copy)
        if is_local:
            await require_intact(volume_file(site, copy.id), status.digest, saved.volume.id)
        target = unpacked_file(site, restore.id, saved.volume.id)
        async with sparse_files.new_file(target, copy.size_gib << 30) as draft:
            await self._files.fill(copy.id, draft)
            if not is_local:
                await require_intact(draft, status.digest, saved.volume.id)

    async def _clear(self, status: RestoreStatus) -> None:
        if self._is(status.host_id):
            await self._driver.clear(status.id, status.member_id)
        await self._clear_volumes(status.id)

    async def _clear_volumes(self, id: str) -> None:
        if (folder := unpacked_folder(self._site, id)).exists():
            await asyncio.to_thread(shutil.rmtree, folder)

    def _is(self, host_id: str | None) -> bool:
        """A status from before there were several hosts names none."""
        return host_id is None or self._site.host_id in ("", host_id)


def _plan(tx: Transaction, restore: ClusterRestore) -> RestoreStatus:
    member = member_of(tx, restore.cluster_id)
    volumes = tx.require(ClusterSnapshot, restore.snapshot_id).volumes or ()
    hosts = {each.volume.id: host_for_restored(tx, each.volume) for each in volumes}
    return RestoreStatus(
        id=restore.id, member_id=member.id, host_id=member.host_id, volume_hosts=hosts
    )
