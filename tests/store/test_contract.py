"""What every engine of the store must do."""

import asyncio
import sqlite3

import pytest

from marram.store import sqlite
from marram.store.interface import (
    ABSENT,
    MAX_VALUE_BYTES,
    Commit,
    Compacted,
    Conflict,
    StoreError,
    TooLarge,
)
from marram.store.sqlite import SqliteStore


@pytest.fixture
async def store(tmp_path):
    opened = SqliteStore(tmp_path / "store.db")
    yield opened
    await opened.close()


async def test_a_list_is_ordered_and_keeps_to_its_prefix(store):
    first = await store.transact({}, {"a/2": b"x", "a/%": b"y", "a0": b"", "a/é": b"z"})
    last = await store.transact({}, {"a/1": b"w", "a/2": None})
    listing = await store.list("a/")
    assert listing.revision == last == first + 1
    assert [(e.key, e.revision) for e in listing.entries] == [("a/%", 1), ("a/1", 2), ("a/é", 1)]
    assert await store.get("a/2") is None


async def test_a_lost_race_writes_nothing(store):
    revision = await store.transact({"a": ABSENT}, {"a": b"1"})
    for stale in (ABSENT, revision + 1):
        with pytest.raises(Conflict):
            await store.transact({"a": stale}, {"a": b"2", "b": b"2"})
    assert [entry.value for entry in (await store.list("")).entries] == [b"1"]


async def test_one_of_many_rivals_wins(store):
    rivals = (store.transact({"claim": ABSENT}, {"claim": bytes([n])}) for n in range(50))
    results = await asyncio.gather(*rivals, return_exceptions=True)
    (winner,) = (n for n, result in enumerate(results) if not isinstance(result, Conflict))
    assert (await store.get("claim")).value == bytes([winner])


async def test_a_watch_resumes_and_then_follows(store):
    for value in (b"1", b"2"):
        await store.transact({}, {"a": value})
    commits = store.watch(1)
    assert await anext(commits) == Commit(2, {"a": b"2"})
    following = asyncio.ensure_future(anext(commits))
    await store.transact({}, {"a": None})
    assert await following == Commit(3, {"a": None})


async def test_a_watch_from_too_long_ago_demands_a_relist(store):
    await asyncio.gather(*(store.transact({}, {"a": b""}) for _ in range(sqlite.HISTORY + 1)))
    with pytest.raises(Compacted):
        await anext(store.watch(0))


async def test_a_lease_has_one_holder_and_fences_a_deposed_one(store):
    held = await store.lease("leases/leader", "one", 60)
    assert await store.lease("leases/leader", "two", 60) is None
    assert await store.lease("leases/leader", "one", 0) == held
    assert (await anext(store.watch(held))).writes == {"leases/leader": None}
    assert await store.lease("leases/leader", "two", 60) > held
    with pytest.raises(Conflict):
        await store.transact({"leases/leader": held}, {"a": b""})


async def test_an_oversized_value_is_refused(store):
    with pytest.raises(TooLarge):
        await store.transact({}, {"a": bytes(MAX_VALUE_BYTES + 1)})


async def test_writes_and_the_revision_outlast_a_restart_and_leases_do_not(tmp_path):
    first = SqliteStore(tmp_path / "store.db")
    await first.transact({}, {"kept": b"1", "gone": b""})
    await first.transact({}, {"gone": None})
    await first.lease("leases/leader", "one", 60)
    await first.close()
    second = SqliteStore(tmp_path / "store.db")
    listing = await second.list("")
    await second.close()
    assert (listing.revision, [entry.key for entry in listing.entries]) == (3, ["kept"])


def test_a_newer_format_or_a_damaged_file_is_refused_untouched(tmp_path):
    newer, damaged = tmp_path / "newer.db", tmp_path / "damaged.db"
    db = sqlite3.connect(newer)
    db.execute(f"PRAGMA user_version = {sqlite.FORMAT_VERSION + 1}")
    db.close()
    damaged.write_bytes(b"not a database" * 100)
    for path, cause in ((newer, "newer Marram"), (damaged, "not a database")):
        before = path.read_bytes()
        with pytest.raises(StoreError, match=cause):
            SqliteStore(path)
        assert path.read_bytes() == before
