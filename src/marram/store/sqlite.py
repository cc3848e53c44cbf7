"""The embedded store. Transactions that arrive during one fsync share the next."""

import asyncio
import sqlite3
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TypeVar

from marram.store.formats import FORMAT_VERSION as FORMAT_VERSION
from marram.store.formats import SCHEMA as SCHEMA
from marram.store.formats import migrate, readable_format
from marram.store.interface import (
    ABSENT,
    Commit,
    Compacted,
    Conflict,
    Entry,
    Listing,
    StoreError,
    StoreFull,
    check_lease_key,
    check_limits,
)
from marram.store.interface import HISTORY as HISTORY
from marram.store.interface import LEASES as LEASES
from marram.store.interface import MAX_TRANSACTION_KEYS as MAX_TRANSACTION_KEYS
from marram.store.interface import MAX_VALUE_BYTES as MAX_VALUE_BYTES
from marram.store.interface import TooLarge as TooLarge

KEYS_A_STATEMENT = 48
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE)

T = TypeVar("T")
Row = tuple[str, bytes | None, int]
"""A key, its value or None to delete it, and its revision."""


@dataclass(slots=True)
class Proposal:
    expect: Mapping[str, int]
    writes: Mapping[str, bytes | None]
    answer: asyncio.Future[int]

    def tell(self, result: Commit | Exception) -> None:
        if self.answer.cancelled():
            return
        if isinstance(result, Exception):
            self.answer.set_exception(result)
        else:
            self.answer.set_result(result.revision)


class SqliteStore:
    """A `Store` for one process. Leases end with that process."""

    def __init__(self, path: Path) -> None:
        self._db, self._revision = _open(path)
        self._thread = ThreadPoolExecutor(1, "store")
        self._proposals: list[Proposal] = []
        self._committer: asyncio.Task[None] | None = None
        self._history: deque[Commit] = deque(maxlen=HISTORY)
        self._advanced = asyncio.Event()
        self._expiries: dict[str, asyncio.Task[None]] = {}

    async def get(self, key: str) -> Entry | None:
        query = "SELECT key, value, revision FROM entries WHERE key = ?"
        row = await self._run(lambda: self._db.execute(query, (key,)).fetchone())
        return Entry(*row) if row else None

    async def list(self, prefix: str) -> Listing:
        def read() -> Listing:
            rows = self._db.execute(
                "SELECT key, value, revision FROM entries WHERE key >= ? AND key < ? ORDER BY key",
                (prefix, prefix + "\U0010ffff"),
            )
            return Listing(_head(self._db), [Entry(*row) for row in rows])

        return await self._run(read)

    async def transact(self, expect: Mapping[str, int], writes: Mapping[str, bytes | None]) -> int:
        check_limits(expect, writes, MAX_TRANSACTION_KEYS)
        proposal = Proposal(expect, writes, asyncio.get_running_loop().create_future())
        self._proposals.append(proposal)
        if self._committer is None or self._committer.done():
            self._committer = asyncio.create_task(self._commit_proposals())
        return await proposal.answer

    async def watch(self, after: int) -> AsyncIterator[Commit]:
        while True:
            while (behind := self._revision - after) > 0:
                if behind > len(self._history):
                    raise Compacted(f"Revision {after} is older than the history that is kept.")
                after += 1
                yield self._history[-behind]
            await self._advanced.wait()

    async def lease(self, key: str, holder: str, seconds: float) -> int | None:
        check_lease_key(key)
        entry = await self.get(key)
        if entry is None:
            try:
                revision = await self.transact({key: ABSENT}, {key: holder.encode()})
            except Conflict:
                return None
        elif entry.value == holder.encode():
            revision = entry.revision
        else:
            return None
        if key in self._expiries:
            self._expiries[key].cancel()
        self._expiries[key] = asyncio.create_task(self._expire(key, revision, seconds))
        return revision

    async def become(self, listing: Listing) -> None:
        """From now on it is a copy of another store, of which a power cut may lose the end."""

        def replace_all() -> None:
            self._db.execute("PRAGMA synchronous = NORMAL")
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                self._db.execute("DELETE FROM entries")
                rows = ((entry.key, entry.value, entry.revision) for entry in listing.entries)
                self._db.executemany("INSERT INTO entries VALUES (?, ?, ?)", rows)
                self._db.execute("UPDATE head SET revision = ?", (listing.revision,))

        await self._run(replace_all)

    async def follow(self, commit: Commit) -> None:
        """Takes the next commit of the store that it is a copy of."""

        def write() -> None:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                rows = [(key, value, commit.revision) for key, value in commit.writes.items()]
                self._put(rows, commit.revision)

        await self._run(write)

    async def stop_expiries(self) -> None:
        """Afterwards it writes nothing unless it is asked to."""
        for expiry in self._expiries.values():
            expiry.cancel()
        if self._committer is not None:
            await asyncio.shield(self._committer)

    async def close(self) -> None:
        await self.stop_expiries()
        await self._run(self._db.close)
        self._thread.shutdown()

    async def _expire(self, key: str, revision: int, seconds: float) -> None:
        await asyncio.sleep(seconds)
        with suppress(Conflict):
            await self.transact({key: revision}, {key: None})

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except sqlite3.Error as error:
            raise _failure("The store failed", error) from error

    async def _commit_proposals(self) -> None:
        while self._proposals:
            batch, self._proposals = self._proposals, []
            results: Sequence[Commit | Exception]
            try:
                results = await self._run(lambda: self._write(batch))  # noqa: B023
            except Exception as error:  # Whatever it is, or these writers would wait for ever.
                results = [error] * len(batch)
            for result in results:
                if isinstance(result, Commit):
                    self._history.append(result)
                    self._revision = result.revision
            # Watchers first, so that a writer who wakes finds its view up to date.
            self._advanced.set()
            self._advanced = asyncio.Event()
            for proposal, result in zip(batch, results, strict=True):
                proposal.tell(result)

    def _write(self, batch: Sequence[Proposal]) -> Sequence[Commit | StoreError]:
        """In few statements, since each hands the interpreter to the loop and waits for it."""
        results: list[Commit | StoreError] = []
        rows: dict[str, Row] = {}
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            revision = _head(self._db)
            revisions = self._revisions([*{key for each in batch for key in each.expect}])
            for proposal in batch:
                if moved := _first_moved(proposal.expect, revisions):
                    results.append(Conflict(f"{moved} has changed."))
                    continue
                revision += 1
                results.append(Commit(revision, proposal.writes))
                for key, value in proposal.writes.items():
                    rows[key] = key, value, revision
                    revisions[key] = ABSENT if value is None else revision
            self._put(rows.values(), revision)
        return results

    def _revisions(self, keys: Sequence[str]) -> dict[str, int]:
        found: list[int | None] = []
        for some in _in_statements(keys):
            columns = ", ".join(["(SELECT revision FROM entries WHERE key = ?)"] * len(some))
            found += self._db.execute(f"SELECT {columns}", some).fetchone()
        return {key: revision or ABSENT for key, revision in zip(keys, found, strict=True)}

    def _put(self, rows: Collection[Row], head: int) -> None:
        for some in _in_statements([row for row in rows if row[1] is not None]):
            places = ", ".join(["(?, ?, ?)"] * len(some))
            self._db.execute(f"REPLACE INTO entries VALUES {places}", [*chain(*some)])
        if gone := [(key,) for key, value, _ in rows if value is None]:
            self._db.executemany("DELETE FROM entries WHERE key = ?", gone)
        self._db.execute("UPDATE head SET revision = ?", (head,))


def _in_statements(items: Sequence[T]) -> list[Sequence[T]]:
    return [items[at : at + KEYS_A_STATEMENT] for at in range(0, len(items), KEYS_A_STATEMENT)]


def _first_moved(expect: Mapping[str, int], revisions: Mapping[str, int]) -> str | None:
    return next((key for key in expect if revisions[key] != expect[key]), None)


def create_store(path: Path) -> None:
    _open(path)[0].close()


def _head(db: sqlite3.Connection) -> int:
    return int(db.execute("SELECT revision FROM head").fetchone()[0])


def _open(path: Path) -> tuple[sqlite3.Connection, int]:
    path.touch(0o600)
    try:
        with ExitStack() as unless_opened:
            db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            unless_opened.callback(db.close)
            readable_format(db, path)
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = FULL")
            migrate(db, path)
            db.execute("DELETE FROM entries WHERE key GLOB ?", (LEASES + "*",))
            revision = _head(db)
            unless_opened.pop_all()
            return db, revision
    except sqlite3.Error as error:
        raise _failure(f"{path} cannot be opened", error) from error


def _failure(what: str, error: sqlite3.Error) -> StoreError:
    if getattr(error, "sqlite_errorcode", None) in _NO_ROOM:
        return StoreFull(f"{what}: the host's disk is full.")
    return StoreError(f"{what}: {error}.")
