"""A store in memory, which keeps the same contract as the real one."""

import asyncio
from contextlib import suppress

from marram.store.interface import (
    ABSENT,
    MAX_TRANSACTION_KEYS,
    MAX_VALUE_BYTES,
    Commit,
    Compacted,
    Conflict,
    Entry,
    Listing,
    TooLarge,
)
from marram.store.sqlite import HISTORY


class MemoryStore:
    def __init__(self):
        self._entries = {}
        self._commits = []
        self._advanced = asyncio.Event()
        self._expiries = {}

    async def get(self, key):
        return self._entries.get(key)

    async def list(self, prefix):
        entries = [entry for key, entry in sorted(self._entries.items()) if key.startswith(prefix)]
        return Listing(len(self._commits), entries)

    async def transact(self, expect, writes):
        return self.commit(expect, writes)

    async def watch(self, after):
        while True:
            while after < len(self._commits):
                if len(self._commits) - after > HISTORY:
                    raise Compacted(f"Revision {after} is older than the history that is kept.")
                after += 1
                yield self._commits[after - 1]
            await self._advanced.wait()

    async def lease(self, key, holder, seconds):
        if key not in self._entries:
            self.commit({}, {key: holder.encode()})
        entry = self._entries[key]
        if entry.value != holder.encode():
            return None
        if key in self._expiries:
            self._expiries[key].cancel()
        self._expiries[key] = asyncio.get_running_loop().call_later(seconds, self._expire, entry)
        return entry.revision

    async def close(self):
        for expiry in self._expiries.values():
            expiry.cancel()

    def compare(self, expect):
        for key, revision in expect.items():
            if (self._entries[key].revision if key in self._entries else ABSENT) != revision:
                raise Conflict(f"{key} has changed.")

    def commit(self, expect, writes):
        if max(len(expect), len(writes)) > MAX_TRANSACTION_KEYS:
            raise TooLarge(f"A transaction may touch at most {MAX_TRANSACTION_KEYS} keys.")
        if any(len(value or b"") > MAX_VALUE_BYTES for value in writes.values()):
            raise TooLarge(f"A value would be larger than {MAX_VALUE_BYTES} bytes.")
        self.compare(expect)
        revision = len(self._commits) + 1
        for key, value in writes.items():
            if value is None:
                self._entries.pop(key, None)
            else:
                self._entries[key] = Entry(key, value, revision)
        self._commits.append(Commit(revision, writes))
        self._advanced.set()
        self._advanced = asyncio.Event()
        return revision

    def _expire(self, entry):
        with suppress(Conflict):
            self.commit({entry.key: entry.revision}, {entry.key: None})
