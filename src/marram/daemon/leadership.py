"""A host's leases: one that says it is up, and the leader's, under which the controllers run."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import NoReturn

from marram.cloud.database import Change, Database, Deposed, Fence, fence
from marram.cloud.hosts import LEADER_LEASE, host_lease, is_lost
from marram.cloud.reconciling import Reconciler
from marram.cloud.transaction import Transaction
from marram.reconcile.queue import SETTLED, Outcome
from marram.store.interface import StoreError

LEASE_SECONDS = 5
RENEWAL_SECONDS = 1

Term = Callable[[Fence], AbstractAsyncContextManager[object]]


async def stay_present(
    database: Database, host_id: str, has_stale: Callable[[], bool] = lambda: False
) -> NoReturn:
    """Holds the host's lease while it is fit for new work.

    It is not while its records stand still, nor once it is lost, until nothing stale is left.
    """
    clock = asyncio.get_running_loop().time
    sure_until = 0.0
    while True:
        with suppress(StoreError, TimeoutError):
            if clock() >= sure_until:
                await database.sync()  # It may have been given up meanwhile.
            if not (database.fault or (is_lost(database.read(), host_id) and has_stale())):
                asked = clock()
                await _renew(database, host_lease(host_id), host_id)
                sure_until = asked + LEASE_SECONDS
        await asyncio.sleep(RENEWAL_SECONDS)


async def campaign(database: Database, host_id: str, term: Term) -> NoReturn:
    """Stays within `term` for as long as this host is sure that it leads.

    The fence stops a deposed leader's writes to the store. Leaving the term once the lease may have
    lapsed stops its calls to clusters.
    """
    clock = asyncio.get_running_loop().time
    held: int | None = None
    sure_until = 0.0
    async with AsyncExitStack() as leading:
        while True:
            asked = clock()
            try:
                # A host whose records stand still would hold the lease, and do nothing with it.
                revision = None if database.fault else await _renew(database, LEADER_LEASE, host_id)
                sure_until = asked + LEASE_SECONDS
            except (StoreError, TimeoutError):
                revision = held if clock() < sure_until else None
            if revision != held:
                await leading.aclose()
                if revision is not None:
                    await leading.enter_async_context(term(Fence(LEADER_LEASE, revision)))
                held = revision
            await asyncio.sleep(RENEWAL_SECONDS)


def fenced(reconciler: Reconciler, by: Fence) -> Reconciler:
    return replace(reconciler, reconcile=partial(_within, by, reconciler.reconcile))


async def until(database: Database, holds: Callable[[Transaction], object]) -> None:
    changed = asyncio.Event()

    def notice(_: Change) -> None:
        changed.set()

    database.listeners.append(notice)
    try:
        while not holds(database.read()):
            changed.clear()
            await changed.wait()
    finally:
        database.listeners.remove(notice)


async def _within(by: Fence, reconcile: Callable[[str], Awaitable[Outcome]], id: str) -> Outcome:
    fence.set(by)
    try:
        return await reconcile(id)
    except Deposed:
        return SETTLED  # The term is about to end, and the next leader starts afresh.


async def _renew(database: Database, key: str, holder: str) -> int | None:
    async with asyncio.timeout(LEASE_SECONDS):
        return await database.lease(key, holder, LEASE_SECONDS)
