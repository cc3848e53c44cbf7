"""In a rack, deletes this host's files whose records went with no word to it.

The leader deletes only its own consoles, and no pass comes for what went while a host was away.
"""

import asyncio
from collections.abc import Callable
from functools import partial

from marram.cloud.database import Database
from marram.cloud.ec2.volume_records import Snapshot
from marram.cloud.ecr.records import Blob
from marram.cloud.eks.records import Cluster
from marram.cloud.eks.restores import ClusterRestore
from marram.cloud.eks.snapshots import ClusterSnapshot
from marram.cloud.files.consoles import printer_of
from marram.cloud.logs.groups import LogGroup
from marram.cloud.rack import Rack
from marram.cloud.reconciling import Reconciler, unwatched
from marram.cloud.record import Record
from marram.cloud.transaction import Transaction
from marram.host.etcd_jobs import EtcdDriver
from marram.host.kept_files import remove_path
from marram.host.site import Site
from marram.reconcile.queue import Outcome

SWEEP_SECONDS = 60.0


def _stored(kind: type[Record], tx: Transaction, id: str) -> Record | None:
    return tx.get(kind, id)


FILES: dict[str, Callable[[Transaction, str], Record | None]] = {
    "blobs/authenticator/*": partial(_stored, Cluster),
    "blobs/console/*": printer_of,
    "blobs/logs/*": partial(_stored, LogGroup),
    "blobs/registry/*": partial(_stored, Blob),
    "cluster-snapshots/*": partial(_stored, ClusterSnapshot),
    "volumes/restore-*": partial(_stored, ClusterRestore),
    "volumes/snap-*": partial(_stored, Snapshot),
}
"""How to find the record of each, by its stem. That is always written before the file is made."""
JOBS: dict[str, type[Record]] = {
    "sandboxes/csnap-*": ClusterSnapshot,
    "sandboxes/restore-*": ClusterRestore,
}


def stray_files(database: Database, site: Site, etcd: EtcdDriver) -> Reconciler:
    async def sweep() -> None:
        for pattern, record_of in FILES.items():
            for path in await asyncio.to_thread(sorted, site.state.glob(pattern)):
                if record_of(database.read(), path.stem) is None:
                    await remove_path(path)
        for pattern, kind in JOBS.items():
            for path in sorted(site.state.glob(pattern)):
                if database.read().get(kind, path.name) is None:
                    await etcd.clear(path.name, path.name)

    async def reconcile(_: str) -> Outcome:
        # Or a change to any one of those records would start another sweep.
        with unwatched():
            await sweep()
        return Outcome(again_in=SWEEP_SECONDS)

    return Reconciler("stray-files", Rack, reconcile)
