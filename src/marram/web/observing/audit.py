"""The audit log. Each account has two streams, so that no flood pushes out another's entries.

`changes` has every call that changed a record. `attempts` has those that cost the caller nothing,
and so gives each principal an allowance, beyond which its calls are only counted.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from marram.web.observing.calls import UNKNOWN, ApiCall
from marram.web.observing.cloudtrail import Entry, account_of, entry_of, notice_of
from marram.web.observing.journal import Journal
from marram.web.throttling import Bucket

STRANGERS = "unauthenticated"
ALLOWANCE = 1000
ALLOWED_A_SECOND = 1
ENTRY_BYTES = 2048
"""A larger entry counts as several."""
MAX_ORIGINS = 256
"""In one stream. The rest share one allowance."""
MAX_TALLIED = 50
TIDY_SECONDS = 10


@dataclass
class _Origin:
    allowance: Bucket = field(default_factory=Bucket)
    unwritten: Counter[str] = field(default_factory=Counter)
    first: Entry | None = None

    def count(self, call: ApiCall) -> None:
        self.first = self.first or entry_of(call)
        what = f"{call.service}:{call.name} {call.error_code}".strip()
        has_room = what in self.unwritten or len(self.unwritten) < MAX_TALLIED
        self.unwritten[what if has_room else "others"] += 1


@dataclass
class _Stream:
    journal: Journal
    origins: dict[str, _Origin] = field(default_factory=dict)
    reported_lost: int = 0


class AuditLog:
    def __init__(self, folder: Path, stream_bytes: int) -> None:
        self.counts = Counter(written=0, summarized=0)
        self._folder = folder
        self._stream_bytes = stream_bytes
        self._streams: dict[tuple[str, str], _Stream] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._closing: asyncio.Handle | None = None

    @property
    def journals(self) -> list[Journal]:
        return [stream.journal for stream in self._streams.values()]

    def record(self, call: ApiCall) -> Entry | None:
        """Returns once the kernel has the call's entry, if it gets one."""
        if not call.denied and (call.reads_only or call.name == UNKNOWN):
            return None
        account = account_of(call) or STRANGERS
        stream = self._stream(account, "changes" if call.written else "attempts")
        origin = None if call.written else self._origin(stream, call)
        if origin and not origin.allowance.take(ALLOWED_A_SECOND, ALLOWANCE):
            origin.count(call)
            self.counts["summarized"] += 1
            self._tidy_soon()
            return None
        entry = entry_of(call)
        line = msgspec.json.encode(entry)
        if origin:
            origin.allowance.taken += len(line) // ENTRY_BYTES
        self.counts["written"] += 1
        stream.journal.add(line)
        if not stream.journal.write():
            self._tidy_soon()
        # Calls that shared a commit are answered in one turn of the loop, and share the open file.
        self._closing = self._closing or asyncio.get_running_loop().call_soon(self._close_files)
        return entry

    def close(self) -> None:
        self.tidy()
        if self._timer:
            self._timer.cancel()

    def tidy(self) -> None:
        """Write what was only counted, and what the disk would not take."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        for stream in self._streams.values():
            if not (stream.journal.flush() and _write_notices(stream)):
                self._tidy_soon()

    def _close_files(self) -> None:
        self._closing = None
        for journal in self.journals:
            journal.close()

    def _tidy_soon(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(TIDY_SECONDS, self.tidy)

    def _stream(self, account: str, name: str) -> _Stream:
        if (account, name) not in self._streams:
            journal = Journal(self._folder / account / f"{name}.jsonl", self._stream_bytes)
            self._streams[account, name] = _Stream(journal)
        return self._streams[account, name]

    def _origin(self, stream: _Stream, call: ApiCall) -> _Origin:
        # A role's sessions are one origin, as anybody who has one can make more.
        name = (call.caller and call.caller.principal_id) or call.request.client
        # A principal's denials do not wait behind its own log events or sessions.
        name += " denied" if call.denied and not call.throttled else ""
        if name not in stream.origins and len(stream.origins) >= MAX_ORIGINS:
            name = ""
            self._tidy_soon()
        return stream.origins.setdefault(name, _Origin())


def _write_notices(stream: _Stream) -> bool:
    journal = stream.journal
    if lost := journal.lost - stream.reported_lost:
        journal.add(msgspec.json.encode(notice_of("EntriesLost", {"count": lost})))
        stream.reported_lost = journal.lost
    for name, origin in list(stream.origins.items()):
        if origin.unwritten:
            details = {"count": origin.unwritten.total(), "calls": origin.unwritten}
            notice = notice_of("CallsSummarized", details, origin.first if name else None)
            journal.add(msgspec.json.encode(notice))
            origin.unwritten, origin.first = Counter(), None
        origin.allowance.refill(ALLOWED_A_SECOND)
        if not origin.allowance.taken:
            del stream.origins[name]
    return journal.flush()
