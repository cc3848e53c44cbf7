"""What the view works out once, and keeps, is what a fresh look at the records would give."""

import random

import pytest

from marram.cloud import memos
from marram.cloud.database import Database
from marram.cloud.ec2.records import Subnet, Vpc
from marram.cloud.installation import Host
from marram.cloud.reconciling import Reconciler, reconciling
from marram.reconcile.queue import SETTLED
from tests.cloud.test_database import KEY, eventually, put, subnet, vpc
from tests.cloud.test_shared_store import Shared

VPCS = ("vpc-1", "vpc-2")


@pytest.fixture
async def database():
    async with Database.open(Shared(), KEY) as opened:
        await put(opened, *map(vpc, VPCS))
        yield opened


def summary(tx, own):
    """It reads in each way that a transaction can."""
    return (
        own.tags,
        tx.all(Subnet, vpc_id=own.id, tag_pairs=("n", "1")),
        tx.get(Subnet, "s0"),
        tx.field_of(Subnet.key_of("s1"), "vpc_id"),
        [each.id for each in tx.dependants(own)],
        tx.total(Host, "memory_mib", "name", own.id),
    )


def change_something(tx, choose):
    id, place, tags = f"s{choose(range(4))}", choose(VPCS), {"n": choose("12")}
    host = Host(id=id, name=place, memory_mib=choose(range(9)), reserved_fraction=1)
    record = choose([subnet(id, place, tags=tags), host, vpc(place, tags=tags)])
    if isinstance(record, Vpc) or choose([True, True, False]):
        tx.put(record)
    else:
        tx.delete(record)


def assert_fresh(tx):
    for own in tx.all(Vpc):
        assert tx.derived(summary, own) == summary(tx, own)
        memory = sum(host.memory_mib for host in tx.all(Host) if host.name == own.id)
        assert tx.total(Host, "memory_mib", "name", own.id) == memory


@pytest.mark.parametrize("room", [3, memos.MAX_MEMOS])
async def test_nothing_is_stale_after_a_write_of_this_host_or_another(database, monkeypatch, room):
    monkeypatch.setattr(memos, "MAX_MEMOS", room)
    choose = random.Random(room).choice

    def change(tx):
        change_something(tx, choose)
        assert_fresh(tx)

    async with Database.open(database.store, KEY) as other:
        for _ in range(300):
            await choose([database, other]).transact(change)
            await database.sync()
            assert_fresh(database.read())


async def test_a_kept_value_is_compared_at_the_commit_as_its_reads_would_be(database):
    worked_out = []

    def count(tx, own):
        worked_out.append(own.id)
        return len(tx.all(Subnet, vpc_id=own.id))

    first, second = database.read(), database.read()
    for tx in (first, second):
        tx.derived(count, tx.require(Vpc, "vpc-1"))
    assert worked_out == ["vpc-1"]
    assert second.expected == first.expected
    assert "guards/subnet" in second.expected


async def test_a_reader_of_one_field_is_woken_by_that_field_alone(database):
    seen = []

    async def look(id):
        if id == "vpc-1":
            seen.append(database.read().field_of(Subnet.key_of("s1"), "vpc_id"))
        return SETTLED

    async with reconciling(database, [Reconciler("look", Vpc, look)]):
        await eventually(lambda: seen)
        await put(database, subnet("s1"))
        await put(database, subnet("s1", tags={"a": "b"}))
        await put(database, subnet("s1", "vpc-2"))
        await database.transact(lambda tx: tx.delete(subnet("s1")))
        await eventually(lambda: len(seen) >= 4)
    assert seen == [None, "vpc-1", "vpc-2", None]
