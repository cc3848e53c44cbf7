import asyncio
import os
from contextlib import asynccontextmanager
from unittest.mock import Mock

import pytest

from marram.cloud.database import Database, Fence
from marram.cloud.hosts import LEADER_LEASE, HostStatus, host_lease
from marram.cloud.installation import Host
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import now
from marram.daemon import leadership
from marram.daemon.leadership import campaign, fenced, stay_present, until
from marram.store.interface import StoreError
from marram.store.sqlite import SqliteStore


class Link:
    """One host's way to the store. Its watch can be held back, as a slow network would."""

    def __init__(self, store):
        self._store, self.cut, self.flowing = store, False, asyncio.Event()
        self.flowing.set()

    def __getattr__(self, name):
        if self.cut:
            raise StoreError("No quorum.")
        return getattr(self._store, name)

    async def watch(self, after):
        async for commit in self._store.watch(after):
            await self.flowing.wait()
            yield commit


@pytest.fixture
async def hosts(tmp_path):
    store, key = SqliteStore(tmp_path / "store.db"), os.urandom(32)
    links = Link(store), Link(store)
    async with Database.open(links[0], key) as one, Database.open(links[1], key) as two:
        yield (one, links[0]), (two, links[1])
    await store.close()


async def test_a_leader_that_has_not_heard_of_its_fall_still_cannot_write(hosts):
    (old, link), (new, _) = hosts
    held = Fence(LEADER_LEASE, await old.lease(LEADER_LEASE, "old", 60))

    def write(id):
        return old.transact(lambda tx: tx.put(Host(id=id, memory_mib=1, reserved_fraction=1)))

    reconcile = fenced(Reconciler("writer", Host, write), held).reconcile
    await asyncio.create_task(reconcile("in time"))
    link.flowing.clear()
    await old.lease(LEADER_LEASE, "old", 0)
    while await new.lease(LEADER_LEASE, "new", 60) is None:
        await asyncio.sleep(0.01)

    late = asyncio.create_task(reconcile("too late"))
    await asyncio.sleep(0)
    link.flowing.set()
    await late
    assert [host.id for host in old.read().all(Host)] == ["in time"]


@pytest.mark.parametrize("fault", ["cut off", "cannot read a newer Marram's record"])
async def test_a_leader_with_a_fault_steps_down_and_another_leads(hosts, monkeypatch, fault):
    monkeypatch.setattr(leadership, "LEASE_SECONDS", 1)
    monkeypatch.setattr(leadership, "RENEWAL_SECONDS", 0.02)
    (one, link), (two, _) = hosts
    events = asyncio.Queue()

    def stand(database, name):
        @asynccontextmanager
        async def term(_):
            events.put_nowait(f"{name} leads")
            yield
            events.put_nowait(f"{name} steps down")

        return asyncio.create_task(campaign(database, name, term))

    candidates = [stand(one, "one")]
    assert await events.get() == "one leads"
    candidates.append(stand(two, "two"))
    link.cut = fault == "cut off"
    if not link.cut:
        monkeypatch.setattr(one, "_decode", Mock(side_effect=StoreError("Use a newer Marram.")))
        await two.transact(lambda tx: tx.put(Host(id="new", memory_mib=1, reserved_fraction=1)))
    async with asyncio.timeout(20):
        assert {await events.get(), await events.get()} == {"one steps down", "two leads"}
    for each in candidates:
        each.cancel()
    await asyncio.gather(*candidates, return_exceptions=True)


@pytest.fixture
async def present(hosts, monkeypatch):
    """Starts the first host's renewals, and gives a wait until the second sees it come or go."""
    monkeypatch.setattr(leadership, "LEASE_SECONDS", 1)
    monkeypatch.setattr(leadership, "RENEWAL_SECONDS", 0.01)
    (one, _), (two, _) = hosts
    await one.transact(lambda tx: tx.put(Host(id="one", memory_mib=1, reserved_fraction=1)))
    tasks = []

    async def seen(holder):
        async with asyncio.timeout(20):
            await until(two, lambda tx: tx.holder_of(host_lease("one")) == holder)

    def start(*has_stale):
        tasks.append(asyncio.create_task(stay_present(one, "one", *has_stale)))
        return seen

    yield start
    for each in tasks:
        each.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def test_a_lost_host_takes_its_lease_only_once_nothing_stale_is_left(hosts, present):
    (one, _), _ = hosts
    await one.transact(lambda tx: tx.put(HostStatus(id="one", state="lost", since=now())))
    holders = []

    def has_stale():
        holders.append(one.read().holder_of(host_lease("one")))
        return len(holders) < 3

    await present(has_stale)("one")
    assert holders[:3] == [None] * 3


async def test_a_host_that_is_only_silent_is_not_kept_out_by_what_is_stale(hosts, present):
    (one, _), (two, _) = hosts
    await one.transact(lambda tx: tx.put(HostStatus(id="one", state="silent", since=now())))
    await present(lambda: True)("one")
    assert two.read().holder_of(host_lease("one")) == "one"


async def test_a_host_has_no_lease_while_it_cannot_read_the_records(hosts, present, monkeypatch):
    (one, _), (two, _) = hosts
    await (seen := present())("one")
    with monkeypatch.context() as older:
        older.setattr(one, "_decode", Mock(side_effect=StoreError("Use a newer Marram.")))
        await two.transact(lambda tx: tx.put(Host(id="new", memory_mib=1, reserved_fraction=1)))
        await seen(None)
        assert one.fault == "Use a newer Marram."
    await seen("one")
