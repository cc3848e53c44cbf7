"""What has lately happened to each record. Nobody emits events: they come from the changes in
the store, from what reconcilers wait for, and from the calls that are audited.
"""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from itertools import compress
from operator import ne
from pathlib import Path
from typing import Any, Literal

import msgspec
import structlog
from msgspec.structs import astuple

from marram.cloud.database import Change, Database
from marram.cloud.record import Record, now
from marram.reconcile.queue import WorkQueue
from marram.web.observing.calls import ApiCall
from marram.web.observing.cloudtrail import Entry
from marram.web.observing.journal import Journal
from marram.web.observing.naming import arn_of, name_of
from marram.web.observing.redaction import HIDDEN, shown_field
from marram.web.observing.states import PROBLEM_FIELDS, problems_of

MAX_BYTES = 32 * 1024 * 1024
MAX_TEXT = 1000
MAX_VALUE = 60
MAX_SUBJECTS = 500

Type = Literal["call", "change", "wait", "error"]

log = structlog.get_logger()


class Ended(msgspec.Struct, frozen=True):
    """What is remembered of a record that is gone."""

    name: str | None
    arn: str | None
    account: str
    region: str
    created: datetime


class Event(msgspec.Struct, frozen=True, omit_defaults=True):
    time: datetime
    type: Type
    text: str
    source: str = ""
    """The key of the record that changed or waits."""
    about: tuple[str, ...] = ()
    """The ids and ARNs by which it is found: for a record, its own id and then its owner's."""
    ended: Ended | None = None


class Events:
    def __init__(self, database: Database, folder: Path) -> None:
        self._database = database
        self._journal = Journal(folder / "events.jsonl", MAX_BYTES)
        tx = database.read()
        self._before = {key: tx.by_key(key) for key in database.keys()}  # noqa: SIM118
        self._flushing: asyncio.Handle | None = None
        database.listeners.append(self._note_change)

    def follow(self, queues: Iterable[WorkQueue]) -> None:
        for queue in queues:
            queue.listeners.append(partial(self._note_wait, queue))

    def close(self) -> None:
        self._database.listeners.remove(self._note_change)
        self._flush()

    def note_call(self, call: ApiCall, entry: Entry) -> None:
        arns = [each["ARN"] for each in entry["resources"] if not each["ARN"].endswith("/*")]
        ids = [key.partition("/")[2] for key in call.written]
        if about := tuple(dict.fromkeys(arns + ids))[:MAX_SUBJECTS]:
            who = entry["userIdentity"].get("arn") or call.request.client
            text = f"{call.service}:{call.name} by {who}"
            if call.error:
                text += f" failed: {call.error_code}"
                text += "" if entry["errorMessage"] == HIDDEN else f": {entry['errorMessage']}"
            self._add(Event(now(), "call", text[:MAX_TEXT], about=about))

    def mentioning(self, names: Iterable[str]) -> Iterator[Event]:
        """Newest first, every event in which one of these is a whole string."""
        needles = [msgspec.json.encode(name) for name in names]
        for text in self._journal.contents():
            starts = {start for needle in needles for start in _lines_with(text, needle)}
            for start in sorted(starts, reverse=True):
                try:
                    yield msgspec.json.decode(text[start : text.index(b"\n", start)], type=Event)
                except ValueError:
                    continue  # A loss of power can leave zeros in a file.

    def _note_change(self, change: Change) -> None:
        try:
            self._compare(change.key)
        except Exception:
            # The store's follower calls this, and every write waits for it.
            log.exception("change not noted", key=change.key)

    def _compare(self, key: str) -> None:
        old, new = self._before.pop(key, None), self._database.read().by_key(key)
        if new is None:
            if old:
                ended = Ended(name_of(old), arn_of(old), old.account, old.region, old.created)
                self._add(Event(now(), "change", "deleted", old.key, _about(old), ended))
            return
        self._before[key] = new
        if text := _differences(old, new) if old else _birth(new):
            self._add(Event(now(), "change", text[:MAX_TEXT], new.key, _about(new)))
        for problem in problems_of(new):
            if not old or problem not in problems_of(old):
                self._add(Event(now(), "error", problem[:MAX_TEXT], new.key, _about(new)))

    def _note_wait(self, queue: WorkQueue, id: str) -> None:
        key = queue.prefix + id
        if record := self._before.get(key):
            reason = queue.waits.get(id)
            text = f"{queue.name} waits for {reason}" if reason else f"{queue.name} is done waiting"
            type: Type = "error" if id in queue.failing else "wait"
            self._add(Event(now(), type, text[:MAX_TEXT], key, _about(record)))

    def _add(self, event: Event) -> None:
        with suppress(UnicodeError):  # An error's text may have a file's undecodable name.
            self._journal.add(msgspec.json.encode(event))
        self._flushing = self._flushing or asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        self._flushing = None
        self._journal.flush()


def _about(record: Record) -> tuple[str, ...]:
    owner = record.owner and record.owner.partition("/")[2]
    return (record.id, owner) if owner and owner != record.id else (record.id,)


def _birth(record: Record) -> str:
    state = "state" in record.__struct_fields__ and shown_field(record, "state")
    return f"created, {state}" if state else "created"


def _differences(old: Record, new: Record) -> str:
    parts = []
    for name in compress(new.__struct_fields__, map(ne, astuple(old), astuple(new))):
        if name == "deleting":
            parts.append("to be deleted")
        elif name not in PROBLEM_FIELDS:
            before, after = _short(shown_field(old, name)), _short(shown_field(new, name))
            parts.append(f"{name}: {before} -> {after}" if before and after else f"{name} changed")
        elif not problems_of(new):
            parts.append(f"{name} cleared")
    return ", ".join(parts)


def _short(value: Any) -> str | None:
    text = value if isinstance(value, str) and value else msgspec.json.encode(value).decode()
    return text if len(text) <= MAX_VALUE and HIDDEN not in text else None


def _lines_with(text: bytes, needle: bytes) -> Iterator[int]:
    """Where each begins."""
    at = text.find(needle)
    while at >= 0:
        yield text.rfind(b"\n", 0, at) + 1
        at = text.find(needle, text.index(b"\n", at))
