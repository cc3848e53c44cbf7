"""SQLite's transactions that arrive together share a commit."""

import asyncio

import pytest

from marram.store.interface import ABSENT, Commit
from marram.store.sqlite import SqliteStore


@pytest.fixture
async def store(tmp_path):
    opened = SqliteStore(tmp_path / "store.db")
    yield opened
    await opened.close()


async def test_a_key_that_cannot_be_stored_fails_its_commit_and_the_next_is_made(store):
    with pytest.raises(UnicodeError):
        await asyncio.wait_for(store.transact({"\ud800": ABSENT}, {"a": b"1"}), 30)
    assert await store.transact({"a": ABSENT}, {"a": b"2"}) == 1


async def test_a_writer_that_is_cancelled_does_not_fail_those_who_share_its_commit(store):
    leaving, staying = (asyncio.create_task(store.transact({}, {key: b""})) for key in "ab")
    await asyncio.sleep(0)
    leaving.cancel()
    assert await asyncio.wait_for(staying, 30) == 2
    assert await anext(store.watch(0)) == Commit(1, {"a": b""})
