"""Transactions on records, the loop that they wake, and the collector."""

import asyncio
from functools import partial

import msgspec
import pytest
from msgspec.structs import replace

from marram.cloud.database import Database
from marram.cloud.ec2.records import Subnet, Vpc
from marram.cloud.eks.records import ClusterKeys
from marram.cloud.reconciling import Reconciler, reconciling
from marram.controllers.collector import collector
from marram.reconcile.queue import SETTLED
from marram.store.interface import StoreError
from marram.store.sqlite import HISTORY, SqliteStore

KEY = bytes(32)


@pytest.fixture
async def store(tmp_path):
    opened = SqliteStore(tmp_path / "store.db")
    yield opened
    await opened.close()


@pytest.fixture
async def database(store):
    async with Database.open(store, KEY) as opened:
        yield opened


def vpc(id="vpc-1", **fields):
    return Vpc(id=id, cidrs=("10.0.0.0/16", "10.1.0.0/16"), **fields)


def subnet(id, vpc_id="vpc-1", **fields):
    return Subnet(id=id, vpc_id=vpc_id, cidr="10.0.0.0/24", zone="a", **fields)


async def put(database, *records):
    await database.transact(lambda tx: [tx.put(record) for record in records])


async def eventually(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


async def test_indexes_follow_writes_and_a_transaction_sees_its_own(database):
    await put(database, vpc(), subnet("s1"), subnet("s2"))
    tx = database.read()
    assert tx.find(Vpc, cidrs="10.1.0.0/16").id == "vpc-1"
    first, second = tx.all(Subnet, vpc_id="vpc-1")

    def change(tx):
        tx.update(first, vpc_id="vpc-2")
        tx.delete(second)
        tx.put(subnet("s3"))
        return [each.id for each in tx.all(Subnet, vpc_id="vpc-1", zone="a")]

    assert await database.transact(change) == ["s3"]
    assert [each.id for each in database.read().dependants(vpc())] == ["s3"]
    assert database.read().find(Subnet, vpc_id="vpc-2").id == "s1"


async def test_rivals_who_count_never_take_one_number_twice(database):
    def take(tx):
        return tx.put(vpc(f"vpc-{len(tx.all(Vpc))}")).id

    taken = await asyncio.gather(*(database.transact(take) for _ in range(30)))
    assert sorted(taken) == sorted(f"vpc-{n}" for n in range(30))


@pytest.mark.parametrize("order", [1, -1])
async def test_a_deletion_and_a_new_dependant_cannot_both_win(database, order):
    await put(database, vpc())

    def delete_if_unused(tx):
        if not tx.dependants(vpc()):
            tx.delete(vpc())

    def add_if_there(tx):
        if tx.get(Vpc, "vpc-1"):
            tx.put(subnet("s1"))

    await asyncio.gather(*map(database.transact, [delete_if_unused, add_if_there][::order]))
    assert sorted(database.keys()) == ([] if order == 1 else ["subnet/s1", "vpc/vpc-1"])


async def test_a_record_that_could_not_be_read_back_is_never_written(database):
    with pytest.raises(msgspec.ValidationError):
        await put(database, vpc(), vpc("vpc-2", is_default="yes"))
    assert database.keys() == []


async def test_a_burst_longer_than_the_stores_history_is_not_missed(database):
    await asyncio.gather(*(put(database, vpc(f"vpc-{n}")) for n in range(HISTORY + 1)))
    assert len(database.keys()) == HISTORY + 1


async def test_secrets_are_encrypted_and_need_their_key(store, database):
    names = ("ca_certificate", "ca_key", "service_account_key", "webhook_token")
    keys = ClusterKeys(id="c", **dict.fromkeys(names, "hunter2"))
    await put(database, keys)
    assert not any(b"hunter2" in entry.value for entry in (await store.list("")).entries)
    async with Database.open(store, KEY) as again:
        assert again.read().get(ClusterKeys, "c") == keys
    with pytest.raises(StoreError, match=r"store\.key"):
        async with Database.open(store, b"x" * 32):
            pass


async def test_a_reconciler_is_woken_by_what_it_read_and_by_nothing_else(database):
    await put(database, vpc("vpc-1"), vpc("vpc-2"))
    passes = []

    async def count_subnets(id):
        passes.append((id, len(database.read().all(Subnet, vpc_id=id))))
        return SETTLED

    async with reconciling(database, [Reconciler("count", Vpc, count_subnets)]):
        await eventually(lambda: len(passes) == 2)
        await put(database, subnet("s1"))
        await eventually(lambda: len(passes) == 3)
        await database.transact(lambda tx: tx.delete(subnet("s1")))
        await eventually(lambda: len(passes) == 4)
    assert passes[2:] == [("vpc-1", 1), ("vpc-1", 0)]


async def test_new_tags_wake_only_the_reconcilers_that_mind_them(database):
    await put(database, first := vpc(tags={"n": "0"}))
    seen = {True: [], False: []}

    async def look(passes, id):
        own = database.read().require(Vpc, id)
        passes.append((own.tags["n"], own.dns_support))
        return SETTLED

    lookers = [Reconciler("look", Vpc, partial(look, seen[minds]), minds) for minds in seen]
    async with reconciling(database, lookers):
        await eventually(lambda: all(seen.values()))
        await put(database, replace(first, tags={"n": "1"}))
        await eventually(lambda: len(seen[True]) == 2)
        await put(database, replace(first, tags={"n": "2"}, dns_support=False))
        await eventually(lambda: len(seen[True]) == 3)
    assert seen[False] == [("0", True), ("2", False)]


async def test_the_collector_goes_in_order_and_names_what_blocks_it(database):
    owned, foreign = subnet("owned", owner="vpc/vpc-1"), subnet("foreign")
    await put(database, vpc(deleting=True), owned, foreign, vpc("orphan", owner="vpc/gone"))
    async with reconciling(database, [collector(database)]) as (queue,):
        await eventually(lambda: queue.waits == {"vpc/vpc-1": "the removal of subnet/foreign"})
        await eventually(lambda: sorted(database.keys()) == ["subnet/foreign", "vpc/vpc-1"])
        await database.transact(lambda tx: tx.delete(foreign))
        await eventually(lambda: not database.keys() and not queue.waits)
