"""The records on top of a store. A read sees every acknowledged write."""

import asyncio
import importlib
import os
import pkgutil
import time
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager
from contextvars import Context, ContextVar
from dataclasses import dataclass
from typing import TypeVar

import msgspec
import structlog
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

import marram.cloud
from marram.cloud.gate import Gate
from marram.cloud.record import KINDS, Record
from marram.cloud.timings import Timings
from marram.cloud.transaction import GUARDS, LEASES, Transaction
from marram.cloud.view import Topic, View
from marram.store.interface import Compacted, Conflict, SharedStore, Store, StoreError, Unavailable

RECORDS = "records/"
NONCE_BYTES = 12
STALL_SECONDS = 8
"""How long a caller waits for a view that stands still."""
REFOLLOW_SECONDS = 1

log = structlog.get_logger()

T = TypeVar("T")

on_commit: ContextVar[Callable[[Iterable[str]], None] | None] = ContextVar(
    "on_commit", default=None
)
"""Told of the keys of the records that the current task has changed."""


@dataclass(frozen=True, slots=True)
class Fence:
    """A lease, at the revision at which it was taken."""

    key: str
    revision: int


fence: ContextVar[Fence | None] = ContextVar("fence", default=None)
"""The current task writes only while this is held."""


class Deposed(StoreError):
    """The lease under which a write was asked for has passed on."""


@dataclass(slots=True)
class Change:
    key: str
    topics: set[Topic]
    only_tags: bool = False


class Database:
    def __init__(self, store: Store, key: bytes) -> None:
        self.listeners: list[Callable[[Change], None]] = []
        self.commits = {"committed": Timings(), "conflict": Timings(), "failed": Timings()}
        self.store = store
        self.fault: str | None = None
        """Why the view has stopped following the store, while it has."""
        self._shared = store if isinstance(store, SharedStore) else None
        self._cipher = AESGCM(key)
        self._view = View()
        self._revision = 0
        self._advanced = asyncio.Event()
        self._retrying = asyncio.Lock()
        self._follower: asyncio.Task[None] | None = None
        self._writes = Gate()
        self._syncing = asyncio.Lock()
        self._next_sync: asyncio.Task[int] | None = None

    @classmethod
    @asynccontextmanager
    async def open(cls, store: Store, key: bytes) -> AsyncIterator["Database"]:
        _import_kinds()
        database = cls(store, key)
        await database._load()
        database._start_following()
        try:
            yield database
        finally:
            database._stop_following()

    def read(self) -> Transaction:
        """The records as they are now. Writes made to it are dropped."""
        return Transaction(self._view)

    @property
    def revision(self) -> int:
        """How far into the store the records go."""
        return self._revision

    async def reach(self, revision: int) -> None:
        """Wait until they go as far as another host's."""
        await self._reach(revision)

    def keys(self) -> list[str]:
        return list(self._view.records)

    async def sync(self) -> None:
        """Returns once the view has every write that any host had acknowledged at the call."""
        if self._shared is None:
            return
        # A round trip that is under way may have read too early, so callers share the next.
        if self._next_sync is None:
            self._next_sync = asyncio.create_task(self._ask_latest(self._shared))
        await self._reach(await asyncio.shield(self._next_sync))

    async def try_sync(self) -> str | None:
        """For what must go on without a quorum. Returns why the view may be out of date."""
        try:
            await self.sync()
        except StoreError as error:
            return str(error)
        return None

    async def move(self, copy: Callable[[], Awaitable[SharedStore]]) -> None:
        """Goes over to the store that `copy` fills while writes wait. Its revisions are later."""
        async with self._writes.closed():
            self.store = self._shared = await copy()
            self._stop_following()
            self._start_following()

    async def lease(self, key: str, holder: str, seconds: float) -> int | None:
        """Take or renew it. Returns the revision of its fence, or None if another holds it."""
        async with self._writes.passing():
            revision = await self.store.lease(key, holder, seconds)
        await self._reach(revision or 0)
        return revision

    async def transact(self, change: Callable[[Transaction], T]) -> T:
        """Run `change` and commit what it wrote. It runs again after a lost race.

        If it raises, nothing is written.
        """
        try:
            return await self._attempt(change)
        except Conflict:
            pass
        # Losers take turns, so that n rivals cost n commits and not n squared attempts.
        async with self._retrying:
            while True:
                try:
                    return await self._attempt(change)
                except Conflict:
                    continue

    async def _attempt(self, change: Callable[[Transaction], T]) -> T:
        seen = self._revision
        tx = self.read()
        result = change(tx)
        if tx.writes:
            expect = {_stored_key(key): revision for key, revision in tx.expected.items()}
            if held := fence.get():
                if self._view.revisions.get(held.key) != held.revision:
                    raise Deposed("This host no longer leads.")
                expect[held.key] = held.revision
            writes = {RECORDS + key: self._encode(record) for key, record in tx.writes.items()}
            try:
                revision = await self._commit(expect, writes | dict.fromkeys(tx.guards, b""))
            except Conflict:
                await self._reach(seen + 1)
                raise
            if notify := on_commit.get():
                notify(tx.writes)
            await self._reach(revision)
        return result

    async def _commit(self, expect: Mapping[str, int], writes: Mapping[str, bytes | None]) -> int:
        began = time.perf_counter()
        try:
            async with self._writes.passing():
                revision = await self.store.transact(expect, writes)
        except StoreError as error:
            outcome = "conflict" if isinstance(error, Conflict) else "failed"
            self.commits[outcome].add(time.perf_counter() - began)
            raise
        self.commits["committed"].add(time.perf_counter() - began)
        return revision

    async def _ask_latest(self, store: SharedStore) -> int:
        async with self._syncing:
            self._next_sync = None
            return await store.latest()

    async def _reach(self, revision: int) -> None:
        while (before := self._revision) < revision:
            if self.fault:
                raise Unavailable(f"This host has stopped following the store. {self.fault}")
            try:
                async with asyncio.timeout(STALL_SECONDS if self._shared else None):
                    await self._advanced.wait()
            except TimeoutError:
                if self._revision == before:
                    raise Unavailable("This host has lost touch with the store.") from None

    def _start_following(self) -> None:
        # In a context of its own, so that its listeners' reads and writes are nobody's.
        self._follower = asyncio.create_task(self._follow(), context=Context())

    def _stop_following(self) -> None:
        if self._follower:
            self._follower.cancel()

    async def _follow(self) -> None:
        must_load = False
        while True:
            try:
                if must_load:
                    await self._load()
                must_load, self.fault = True, None
                async for commit in self.store.watch(self._revision):
                    self._apply([(*write, commit.revision) for write in commit.writes.items()])
                    self._advance(commit.revision)
            except Compacted:
                continue
            except Exception as error:
                if self.fault != (cause := str(error) or type(error).__name__):
                    log.error("the view has stopped following the store", exc_info=error)
                self.fault = cause
                # Those who wait hear of it.
                self._advance(self._revision)
                await asyncio.sleep(REFOLLOW_SECONDS)

    async def _load(self) -> None:
        listing = await self.store.list("")
        known = {_stored_key(key): revision for key, revision in self._view.revisions.items()}
        changed = [
            (entry.key, entry.value, entry.revision)
            for entry in listing.entries
            if known.pop(entry.key, None) != entry.revision
        ]
        self._apply([*((gone, None, listing.revision) for gone in known), *changed])
        self._advance(listing.revision)

    def _apply(self, writes: Sequence[tuple[str, bytes | None, int]]) -> None:
        """All of them, or none if one cannot be read."""
        records = {
            stored_key: self._decode(stored_key.removeprefix(RECORDS), value)
            for stored_key, value, _ in writes
            if value is not None and stored_key.startswith(RECORDS)
        }
        for stored_key, value, revision in writes:
            key = stored_key.removeprefix(RECORDS)
            if value is None:
                self._view.revisions.pop(key, None)
            else:
                self._view.revisions[key] = revision
            if stored_key.startswith(RECORDS):
                old, new = self._view.records.get(key), records.get(stored_key)
                self._tell(Change(key, self._view.apply(key, new), _only_tags_differ(old, new)))
            elif key.startswith(LEASES):
                holder = None if value is None else value.decode()
                self._tell(Change(key, self._view.set_lease(key, holder)))

    def _tell(self, change: Change) -> None:
        for listener in self.listeners:
            try:
                listener(change)
            except Exception as error:
                log.error("a listener failed", key=change.key, exc_info=error)

    def _advance(self, revision: int) -> None:
        self._revision = revision
        self._advanced.set()
        self._advanced = asyncio.Event()

    def _encode(self, record: Record | None) -> bytes | None:
        if record is None:
            return None
        value = msgspec.json.encode(record)
        # msgspec checks types only on the way in, and a bad record would stop every later start.
        msgspec.json.decode(value, type=type(record))
        if record.secret:
            nonce = os.urandom(NONCE_BYTES)
            return nonce + self._cipher.encrypt(nonce, value, record.key.encode())
        return value

    def _decode(self, key: str, value: bytes) -> Record:
        kind = KINDS.get(key.partition("/")[0])
        if kind is None:
            raise StoreError(f"{key} is of a kind that only a newer Marram knows. Use that one.")
        if kind.secret:
            try:
                value = self._cipher.decrypt(value[:NONCE_BYTES], value[NONCE_BYTES:], key.encode())
            except InvalidTag:
                raise StoreError(f"{key} was not encrypted with this store.key.") from None
        return _whole(key, value, kind)


def _only_tags_differ(old: Record | None, new: Record | None) -> bool:
    if old is None or new is None or old.tags == new.tags:
        return False
    return msgspec.structs.replace(old, tags=new.tags) == new


def _whole(key: str, value: bytes, kind: type[Record]) -> Record:
    """Refuses a record of which the next write would lose a part."""
    try:
        record = msgspec.json.decode(value, type=kind)
    except msgspec.ValidationError as error:
        raise StoreError(
            f"{key} has a value that only a newer Marram knows ({error}). Use that one."
        ) from None
    except msgspec.DecodeError as error:
        raise StoreError(f"{key} is damaged: {error}.") from None
    if (kept := msgspec.json.encode(record)) != value:
        for field in _dropped(msgspec.json.decode(value), msgspec.json.decode(kept)):
            raise StoreError(
                f"{key} has the field {field}, which only a newer Marram knows. Use that one."
            )
    return record


def _dropped(stored: object, kept: object, path: str = "") -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(kept, dict):
        for name, value in stored.items():
            if name in kept:
                yield from _dropped(value, kept[name], f"{path}{name}.")
            else:
                yield path + name
    elif isinstance(stored, list) and isinstance(kept, list):
        for items in zip(stored, kept, strict=False):
            yield from _dropped(*items, path)


def _stored_key(key: str) -> str:
    return key if key.startswith((GUARDS, LEASES)) else RECORDS + key


def _import_kinds() -> None:
    for module in pkgutil.walk_packages(marram.cloud.__path__, "marram.cloud."):
        importlib.import_module(module.name)
