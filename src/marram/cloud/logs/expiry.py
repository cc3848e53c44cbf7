"""Takes a log group's expired events off the disk of the host that keeps them."""

import asyncio

from marram.blobs.folder import Blobs
from marram.cloud.logs.groups import LogGroup, archive_of
from marram.reconcile.queue import SETTLED, Outcome

EXPIRY_SECONDS = 3600.0


async def expire_events(blobs: Blobs, group: LogGroup) -> Outcome:
    if group.discarded or not group.retention_days:
        return SETTLED
    await asyncio.to_thread(archive_of(blobs, group).expire, group.oldest_kept())
    return Outcome(again_in=EXPIRY_SECONDS)
