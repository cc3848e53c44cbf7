"""Does what falls due with time: rotates and deletes keys, and deletes log events."""

import asyncio
from functools import partial

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.eks.records import Cluster, authenticator_blob
from marram.cloud.kms.keys import new_secret
from marram.cloud.kms.records import Alias, Key, Material
from marram.cloud.logs.expiry import expire_events
from marram.cloud.logs.groups import LogGroup, archive_of
from marram.cloud.rack import rack_of
from marram.cloud.reconciling import Reconciler, transacting
from marram.cloud.transaction import Transaction
from marram.controllers.dates import LONGEST_SLEEP as LONGEST_SLEEP
from marram.controllers.dates import wait_until
from marram.reconcile.queue import SETTLED, Outcome


def retention_reconcilers(database: Database, blobs: Blobs) -> list[Reconciler]:
    return [
        transacting(database, "keys", Key, _tend_key),
        Reconciler("log-groups", LogGroup, partial(_tend_group, database, blobs)),
        Reconciler("login-logs", Cluster, partial(_forget_logins, database, blobs)),
    ]


def _tend_key(tx: Transaction, id: str) -> Outcome:
    key = tx.get(Key, id)
    if key is None or (due := key.next_rotation if key.enabled else key.deletion_date) is None:
        return SETTLED
    if wait := wait_until(due):
        return wait
    if key.enabled:
        added = Material(secret=new_secret(), rotation="AUTOMATIC")
        tx.update(key, materials=(*key.materials, added), rotation_counted_from=added.created)
    else:
        for record in (*tx.all(Alias, key_id=id), key):
            tx.delete(record)
    return SETTLED


async def _tend_group(database: Database, blobs: Blobs, id: str) -> Outcome:
    group = database.read().get(LogGroup, id)
    if group is None or group.deleting:
        return SETTLED
    # In a rack, the host that keeps the archive sees to it.
    is_alone = rack_of(database.read()) is None
    if group.discarded:
        if is_alone:
            await asyncio.to_thread(archive_of(blobs, group).remove)
        await database.transact(lambda tx: tx.update(tx.require(LogGroup, id), deleting=True))
    elif is_alone:
        return await expire_events(blobs, group)
    return SETTLED


async def _forget_logins(database: Database, blobs: Blobs, id: str) -> Outcome:
    cluster = database.read().get(Cluster, id)
    if cluster is None or cluster.deleting:
        blobs.delete(authenticator_blob(id))
    return SETTLED
