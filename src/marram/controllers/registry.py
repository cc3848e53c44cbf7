"""Expires images and abandoned uploads, and removes the layers and files that nothing needs."""

import asyncio
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.ecr.contents import delete_from_bucket, stands_in
from marram.cloud.ecr.images import images_in, remove_image
from marram.cloud.ecr.lifecycle import expiring
from marram.cloud.ecr.records import Blob, Layer, Repository, Upload
from marram.cloud.ecr.uploads import IDLE_TIME, progress
from marram.cloud.files.asking import transact_asking
from marram.cloud.files.object_store import takes_new_files
from marram.cloud.files.records import keeper_of
from marram.cloud.hosts import host_label, is_up, must_vacate
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import Record, now
from marram.cloud.transaction import Transaction
from marram.controllers.dates import LONGEST_SLEEP, wait_until
from marram.reconcile.queue import SETTLED, Outcome

EXPIRED_AT_ONCE = 100
IDLE_TIME_ON_DRAINING = timedelta(minutes=1)
EVALUATION_PERIOD = timedelta(seconds=LONGEST_SLEEP)


def registry_reconcilers(database: Database, blobs: Blobs) -> list[Reconciler]:
    def asking(
        name: str, kind: type[Record], tend: Callable[[str, Transaction], Outcome]
    ) -> Reconciler:
        return Reconciler(
            name, kind, lambda id: transact_asking(database, blobs, partial(tend, id))
        )

    return [
        asking("repositories", Repository, _tend_repository),
        asking("uploads", Upload, partial(_tend_upload, blobs)),
        asking("layers", Layer, _tend_layer),
        Reconciler("blobs", Blob, partial(_tend_blob, database, blobs)),
    ]


def _tend_repository(id: str, tx: Transaction) -> Outcome:
    repository = tx.get(Repository, id)
    if repository is None or repository.deleting:
        return SETTLED
    if repository.loaded and not tx.dependants(repository):
        tx.delete(repository)
    if repository.lifecycle_policy is None:
        return SETTLED
    moment = now()
    expired = expiring(repository.lifecycle_policy, images_in(tx, repository), moment)
    for image, _ in expired[:EXPIRED_AT_ONCE]:
        remove_image(tx, repository, image)
    last = repository.lifecycle_evaluated
    if expired or last is None or moment - last >= EVALUATION_PERIOD:
        tx.update(repository, lifecycle_evaluated=moment)
    return Outcome(again_in=LONGEST_SLEEP)


def _tend_upload(blobs: Blobs, id: str, tx: Transaction) -> Outcome:
    upload = tx.get(Upload, id)
    if upload is None:
        return SETTLED
    keeper = keeper_of(tx, tx.require(Blob, id))
    if not is_up(tx, keeper):
        return Outcome(f"the host {host_label(tx, keeper)} to answer, or to be lost")
    _, last_written = progress(blobs, upload)
    idle_time = IDLE_TIME_ON_DRAINING if must_vacate(tx, keeper) else IDLE_TIME
    return _delete_at(tx, upload, last_written + idle_time)


def _tend_layer(id: str, tx: Transaction) -> Outcome:
    layer = tx.get(Layer, id)
    if layer is None or tx.dependants(layer):
        return SETTLED
    return _delete_at(tx, layer, layer.kept_until)


def _delete_at(tx: Transaction, record: Record, due: datetime) -> Outcome:
    if wait := wait_until(due):
        return wait
    tx.delete(record)
    return SETTLED


async def _tend_blob(database: Database, blobs: Blobs, id: str) -> Outcome:
    def discard(tx: Transaction) -> Blob | None:
        blob = tx.get(Blob, id)
        if blob is None or tx.dependants(blob) or stands_in(tx, blob):
            return None
        return tx.update(blob, discarded=True)

    if blob := await database.transact(discard):
        await asyncio.to_thread(blobs.delete, Blob.file_of(id))
        # Even one that is not marked may have got there, just before a crash.
        if blob.in_bucket or (blob.digest is None and takes_new_files(database.read())):
            await delete_from_bucket(database, id)
        await database.transact(lambda tx: tx.delete(blob))
    elif (kept := database.read().get(Blob, id)) and kept.in_bucket:
        await asyncio.to_thread(blobs.delete, Blob.file_of(id))
    return SETTLED
