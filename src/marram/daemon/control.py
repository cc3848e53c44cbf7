"""Runs the cloud-wide controllers: always on a lone host, and in a rack while this host leads."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

import structlog

from marram.cloud.database import Fence
from marram.cloud.eks.records import Cluster
from marram.cloud.installation import Host
from marram.cloud.rack import rack_of
from marram.cloud.reconciling import Reconciler, reconciling
from marram.controllers.all import controllers
from marram.controllers.kube_clients import KubeClients
from marram.controllers.rack import rack_controllers
from marram.daemon.leadership import campaign, fenced, stay_present, until
from marram.daemon.settings import Settings
from marram.reconcile.queue import WorkQueue
from marram.web.admin.actions import AdminContext

log = structlog.get_logger()


@asynccontextmanager
async def controlling(
    context: AdminContext,
    queues: list[WorkQueue],
    clients: KubeClients,
    settings: Settings,
    host_id: str,
    has_stale: Callable[[], bool] = lambda: False,
) -> AsyncIterator[asyncio.Task[None]]:
    """The controllers' queues are in `queues` while they run. The task ends with the host."""
    database, blobs = context.database, context.blobs
    patience = timedelta(seconds=settings.host_patience_seconds)

    @asynccontextmanager
    async def running(reconcilers: Sequence[Reconciler]) -> AsyncIterator[None]:
        before = len(queues)
        try:
            async with reconciling(database, reconcilers) as own:
                queues.extend(own)
                if context.observer:
                    context.observer.events.follow(own)
                yield
        finally:
            del queues[before:]
            # Their watches would go on waking queues that are closed.
            for cluster in database.read().all(Cluster):
                await clients.close(cluster.id)

    @asynccontextmanager
    async def term(fence: Fence) -> AsyncIterator[None]:
        reconcilers = [
            *controllers(database, clients, blobs, context.cache),
            *rack_controllers(database, clients, blobs, patience),
        ]
        log.info("leading")
        async with running([fenced(each, fence) for each in reconcilers]):
            yield
        log.info("no longer leading")

    async def control() -> None:
        if rack_of(database.read()) is None:
            async with running(controllers(database, clients, blobs, context.cache)):
                await until(database, rack_of)
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(stay_present(database, host_id, has_stale)),
                group.create_task(campaign(database, host_id, term)),
            ]
            await until(database, lambda tx: tx.get(Host, host_id) is None)
            for each in tasks:
                each.cancel()

    task = asyncio.create_task(control())
    try:
        yield task
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
