"""Reads and writes that commit together, or not at all.

A transaction is serializable although the store compares only keys: every write also bumps a
guard key for its kind, and a transaction that listed a kind compares that guard.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from contextvars import ContextVar
from operator import attrgetter
from typing import Any, TypeVar, cast

import msgspec

from marram.cloud.memos import Memo
from marram.cloud.record import Record
from marram.cloud.view import Topic, View, needs, terms
from marram.store.interface import ABSENT
from marram.store.interface import LEASES as LEASES

GUARDS = "guards/"
DEPENDENCY_GUARD = GUARDS + "dependencies"

R = TypeVar("R", bound=Record)
T = TypeVar("T")

_AGE = attrgetter("created", "id")

on_read: ContextVar[Callable[[Topic], None] | None] = ContextVar("on_read", default=None)
"""Told of everything that the current task reads, so that a change can wake it."""


class Transaction:
    """Sees its own writes. Do not keep one across an `await`: the records move on beneath it."""

    def __init__(self, view: View) -> None:
        self.expected: dict[str, int] = {}
        self.writes: dict[str, Record | None] = {}
        self.guards: set[str] = set()
        self._view = view
        self._reads: dict[Topic, str] | None = None

    def get(self, kind: type[R], id: str) -> R | None:
        # In quotes, or each call would build the type.
        return cast("R | None", self.by_key(kind.key_of(id)))

    def require(self, kind: type[R], id: str) -> R:
        """A record that must exist, because one in hand uses it."""
        record = self.get(kind, id)
        if record is None:
            raise LookupError(f"{kind.key_of(id)} does not exist.")
        return record

    def by_key(self, key: str) -> Record | None:
        self._observe(("key", key), key)
        return self.writes[key] if key in self.writes else self._view.records.get(key)

    def if_kind(self, kind: type[R], key: str | None) -> R | None:
        """The record with this key. One of another kind is not read, and so wakes nobody."""
        if key and key.startswith(kind.key_of("")):
            return cast("R | None", self.by_key(key))
        return None

    def field_of(self, key: str, field: str) -> Any:
        """None if there is no such record or field. No change to another field wakes the reader."""
        self._view.watch(key.partition("/")[0], field)
        self._observe(("key", key, field), key)
        return getattr(self.writes.get(key, self._view.records.get(key)), field, None)

    def holder_of(self, lease: str) -> str | None:
        self._observe(("key", lease), lease)
        return self._view.leases.get(lease)

    def find(self, kind: type[R], **fields: Hashable) -> R | None:
        return next(iter(self.all(kind, **fields)), None)

    def all(self, kind: type[R], **fields: Hashable) -> list[R]:
        """The records whose fields or properties have these values, oldest first.

        A tuple matches each of its items. The cost is that of the rarest value.
        """
        rarest, found = self._view.matching(kind.kind, fields)
        self._observe(rarest, GUARDS + kind.kind)
        if self.writes:
            found = self._with_writes(found, lambda record: _fits(record, kind, fields))
        return oldest_first(cast("list[R]", found))

    def count_stored(self, kind: type[Record], field: str, value: Hashable) -> int:
        """How many records have this value, at no cost. It does not see this one's own writes."""
        topic = self._view.entry(kind.kind, field, value)
        self._observe(topic, GUARDS + kind.kind)
        return len(self._view.under(topic))

    def total(self, kind: type[Record], summed: str, field: str, value: Hashable) -> int:
        """The sum of `summed` over the records that have this value, however many there are."""
        topic = self._view.entry(kind.kind, field, value)
        self._observe(topic, GUARDS + kind.kind)

        def part(record: Record | None) -> int:
            return getattr(record, summed) if _fits(record, kind, {field: value}) else 0

        stored = self._view.records
        written = (part(record) - part(stored.get(key)) for key, record in self.writes.items())
        return self._view.total(topic, summed) + sum(written)

    def derived(self, derive: Callable[["Transaction", R], T], record: R) -> T:
        """`derive(tx, record)`, which is worked out again only after a change to what it read.

        It must depend on nothing but records, and nobody may change its result.
        """
        key = record.key
        if self.writes or self._view.records.get(key) is not record:
            return derive(self, record)
        if (memo := self._view.memos.get((derive, key))) is None:
            tx = Transaction(self._view)
            reads: dict[Topic, str] = {("key", key): key}
            tx._reads = reads
            memo = Memo(derive(tx, record), reads)
            self._view.memos.keep((derive, key), memo)
        for topic, compared_key in memo.reads.items():
            self._observe(topic, compared_key)
        return cast(T, memo.value)

    def dependants(self, record: Record) -> list[Record]:
        """The records that use `record` or are owned by it."""
        topic = ("needs", record.key)
        self._observe(topic, DEPENDENCY_GUARD)
        found = self._with_writes(self._view.under(topic), lambda r: record.key in needs(r))
        return oldest_first(found)

    def put(self, record: R) -> R:
        old = self.by_key(record.key)
        if record != old:
            self.writes[record.key] = record
            self.guards.add(GUARDS + record.kind)
            for key in needs(record) - (needs(old) if old else set()):
                # Either this or the deletion of what it needs must lose the race.
                self.expected[key] = self._view.revisions.get(key, ABSENT)
                self.guards.add(DEPENDENCY_GUARD)
        return record

    def update(self, record: R, **changes: Any) -> R:
        return self.put(msgspec.structs.replace(record, **changes))

    def delete(self, record: Record) -> None:
        """Remove the record now. To let its dependants go first, set `deleting` instead."""
        if self.by_key(record.key) is not None:
            self.writes[record.key] = None
            self.guards.add(GUARDS + record.kind)

    def _with_writes(
        self, stored: Iterable[Record], fits: Callable[[Record], bool]
    ) -> list[Record]:
        unchanged = (record for record in stored if record.key not in self.writes)
        return [*unchanged, *filter(fits, filter(None, self.writes.values()))]

    def _observe(self, topic: Topic, compared_key: str) -> None:
        self.expected[compared_key] = self._view.revisions.get(compared_key, ABSENT)
        if self._reads is not None:
            self._reads[topic] = compared_key
        if notify := on_read.get():
            notify(topic)


def oldest_first(records: Iterable[R]) -> list[R]:
    return sorted(records, key=_AGE)


def _fits(record: Record | None, kind: type[Record], fields: Mapping[str, Hashable]) -> bool:
    return isinstance(record, kind) and all(
        value in terms(record, field) for field, value in fields.items()
    )
