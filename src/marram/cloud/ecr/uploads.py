"""From the first byte of a layer to its record. A layer is recorded only once it is on disk."""

import uuid
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

from marram.blobs.folder import Blobs
from marram.blobs.growing import Busy, DiskFull, GrowingFile, growing
from marram.cloud.database import Database
from marram.cloud.ecr.layers import add_layer
from marram.cloud.ecr.records import PUSH_TIME, Blob, Repository, Upload
from marram.cloud.ecr.repositories import described
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown

IDLE_TIME = timedelta(hours=1)


def begin_upload(tx: Transaction, repository: Repository) -> Upload:
    blob = tx.put(Blob(id=str(uuid.uuid4())))
    return tx.put(Upload(id=blob.id, owner=repository.key))


def require_upload(tx: Transaction, repository: Repository, id: str) -> Upload:
    upload = tx.get(Upload, id)
    if upload is None or upload.owner != repository.key or upload.deleting:
        message = f"The upload with id {shown(id)} in {described(repository)} does not exist"
        raise AwsError("UploadNotFoundException", message)
    return upload


def progress(blobs: Blobs, upload: Upload) -> tuple[int, datetime]:
    """How many bytes have come, and when the last did."""
    try:
        status = blobs.path(Blob.file_of(upload.id)).stat()
    except FileNotFoundError:
        return 0, upload.created
    return status.st_size, datetime.fromtimestamp(status.st_mtime, UTC)


@dataclass(frozen=True)
class OpenUpload:
    database: Database
    repository: Repository
    upload: Upload
    file: GrowingFile

    async def append(self, pieces: AsyncIterable[bytes], first_byte: int | None) -> None:
        if first_byte not in (None, self.file.size):
            raise AwsError(
                "InvalidLayerPartException",
                f"The part starts at byte {first_byte}, but the upload {self.upload.id} has "
                f"{self.file.size} bytes.",
            )
        await self.file.append(pieces)

    async def complete(self, digest: str) -> None:
        """A wrong digest ends the upload too."""
        if (actual := await self.file.digest()) != digest:
            await _cancel(self.database, self.upload)
            raise AwsError(
                "InvalidLayerException",
                f"The layer's digest is {actual}, and not {shown(digest)}. "
                f"{self.file.size} bytes were received, and have been dropped.",
            )
        await self.file.sync()
        await self.database.transact(partial(self._record, digest))

    def _record(self, digest: str, tx: Transaction) -> None:
        tx.delete(require_upload(tx, self.repository, self.upload.id))
        # Where the same bytes are here already, this upload's file is left to be collected.
        blob = tx.find(Blob, digest=digest, discarded=False) or tx.update(
            tx.require(Blob, self.upload.id), digest=digest
        )
        add_layer(tx, self.repository, digest, blob.id, self.file.size)


@asynccontextmanager
async def open_upload(
    database: Database, blobs: Blobs, repository: Repository, id: str
) -> AsyncIterator[OpenUpload]:
    # With no await between the look and the opening, a file that was collected is not made again.
    upload = require_upload(database.read(), repository, id)
    try:
        with growing(blobs, Blob.file_of(id)) as file:
            yield OpenUpload(database, repository, upload, file)
    except Busy:
        message = f"Another request is still writing to the upload {id}."
        raise AwsError("InvalidLayerPartException", message) from None
    except DiskFull as error:
        await _cancel(database, upload)
        raise AwsError(
            "LimitExceededException",
            f"The registry's disk is full: {error}. Make room on that disk, or delete images. "
            f"Those pushed in the last {PUSH_TIME.seconds // 3600} hours free their space later, "
            "unless their repository is deleted.",
        ) from None


async def _cancel(database: Database, upload: Upload) -> None:
    await database.transact(lambda tx: tx.delete(upload))
