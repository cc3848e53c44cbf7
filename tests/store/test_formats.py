"""A store takes all of a migration's steps or none, and a full disk costs it only the write."""

import sqlite3
from contextlib import closing

import pytest

from marram.store import formats
from marram.store.interface import StoreError, StoreFull
from marram.store.sqlite import SqliteStore

NOW = formats.FORMAT_VERSION


@pytest.fixture
async def path(tmp_path):
    store = SqliteStore(tmp_path / "store.db")
    await store.transact({}, {"colour": b"grey"})
    await store.close()
    return tmp_path / "store.db"


def contents(path):
    with closing(sqlite3.connect(path)) as db:
        (format,) = db.execute("PRAGMA user_version").fetchone()
        return format, dict(db.execute("SELECT key, value FROM entries"))


def respell(db):
    db.execute("UPDATE entries SET key = 'color' WHERE key = 'colour'")


async def test_steps_run_once_and_in_order_after_a_copy_is_kept(path, monkeypatch):
    def shout(db):
        db.execute("UPDATE entries SET value = CAST(value || '!' AS BLOB) WHERE key = 'color'")

    monkeypatch.setattr(formats, "STEPS", [*formats.STEPS, respell, shout])
    for _ in range(2):
        await SqliteStore(path).close()
    assert contents(path) == (NOW + 2, {"color": b"grey!"})
    copy = path.with_name(f"store.format-{NOW}.db")
    assert contents(copy) == (NOW, {"colour": b"grey"})
    assert copy.stat().st_mode & 0o077 == 0


def test_a_step_that_fails_undoes_those_before_it(path, monkeypatch):
    steps = [*formats.STEPS, respell, lambda db: db.execute("DROP TABLE missing")]
    monkeypatch.setattr(formats, "STEPS", steps)
    with pytest.raises(StoreError, match="no such table: missing"):
        SqliteStore(path)
    assert contents(path) == (NOW, {"colour": b"grey"})


async def test_a_write_with_no_room_fails_alone_and_succeeds_later(path):
    store = SqliteStore(path)
    store._db.execute("PRAGMA max_page_count = 8")
    with pytest.raises(StoreFull, match="disk is full"):
        await store.transact({}, {"colour": b"red", "large": bytes(100_000)})
    assert (await store.get("colour")).value == b"grey"
    store._db.execute("PRAGMA max_page_count = 1000")
    assert await store.transact({}, {"large": bytes(100_000)}) == 2
    await store.close()
