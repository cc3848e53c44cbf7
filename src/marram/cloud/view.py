"""Every record, in memory, with indexes that are built on first use."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping

from marram.cloud.memos import Memos
from marram.cloud.record import Record

Topic = tuple[Hashable, ...]
"""Something that can be read, and so watched: a key, one of its fields or its dependants, a kind,
an index entry.
"""


def terms(record: Record, field: str) -> Collection[Hashable]:
    """The values under which `record` is found. A tuple is found by each of its items."""
    value = getattr(record, field)
    return value if isinstance(value, tuple) else (value,)


def needs(record: Record) -> set[str]:
    return {*record.uses(), record.owner} if record.owner else set(record.uses())


class View:
    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self.revisions: dict[str, int] = {}
        self.leases: dict[str, str] = {}
        """Their holders."""
        self.memos = Memos()
        self._fields: defaultdict[str, set[str]] = defaultdict(set)
        self._watched: defaultdict[str, set[str]] = defaultdict(set)
        self._topics: dict[Topic, dict[str, Record]] = {}
        self._totals: defaultdict[Topic, dict[str, int]] = defaultdict(dict)

    def under(self, topic: Topic) -> Collection[Record]:
        return self._topics.get(topic, {}).values()

    def matching(self, kind: str, fields: Mapping[str, Hashable]) -> tuple[Topic, list[Record]]:
        """The topic of the rarest value, and the records that have all the values."""
        rarest: Topic = ("kind", kind)
        fewest, groups = self._topics.get(rarest, {}), list[dict[str, Record]]()
        for field, value in fields.items():
            group = self._topics.get(topic := self.entry(kind, field, value), {})
            if not groups or len(group) < len(fewest):
                rarest, fewest = topic, group
            groups.append(group)
        keys: Iterable[str] = fewest
        for group in groups:
            if group is not fewest:
                keys = filter(group.__contains__, keys)
        return rarest, list(map(fewest.__getitem__, keys))

    def entry(self, kind: str, field: str, value: Hashable) -> Topic:
        if field not in self._fields[kind]:
            self.index(kind, field)
        return "field", kind, field, value

    def index(self, kind: str, field: str) -> None:
        if field not in self._fields[kind]:
            for record in self.under(("kind", kind)):
                self._file(record, (("field", kind, field, term) for term in terms(record, field)))
            self._fields[kind].add(field)

    def watch(self, kind: str, field: str) -> None:
        """From now on, a change to that field of a record is a topic of its own."""
        self._watched[kind].add(field)

    def total(self, topic: Topic, field: str) -> int:
        """The sum of a field over a topic, which is kept up to date once it has been asked for."""
        totals = self._totals[topic] if topic in self._topics else {}
        if field not in totals:
            totals[field] = sum(getattr(record, field) for record in self.under(topic))
        return totals[field]

    def apply(self, key: str, record: Record | None) -> set[Topic]:
        """Replace or remove a record, and return the topics whose readers should look again."""
        old = self.records.pop(key, None)
        before = self._topics_of(old) if old else set()
        after = self._topics_of(record) if record else set()
        for topic in before - after:
            del self._topics[topic][key]
            if not self._topics[topic]:
                del self._topics[topic]
                self._totals.pop(topic, None)
        if old:
            self._add_to_totals(old, before, -1)
        if record:
            self.records[key] = record
            self._file(record, after)
            self._add_to_totals(record, after, 1)
        changed = before | after | {("key", key)}
        for field in self._watched[key.partition("/")[0]]:
            if getattr(old, field, None) != getattr(record, field, None):
                changed.add(("key", key, field))
        self.memos.spoil(changed)
        return changed

    def set_lease(self, key: str, holder: str | None) -> set[Topic]:
        """As `apply`, for a lease."""
        self.leases.pop(key, None)
        if holder is not None:
            self.leases[key] = holder
        changed: set[Topic] = {("key", key)}
        self.memos.spoil(changed)
        return changed

    def _file(self, record: Record, topics: Iterable[Topic]) -> None:
        key = record.key
        for topic in topics:
            self._topics.setdefault(topic, {})[key] = record

    def _add_to_totals(self, record: Record, topics: set[Topic], sign: int) -> None:
        for topic in filter(self._totals.__contains__, topics):
            for field in (totals := self._totals[topic]):
                totals[field] += sign * getattr(record, field)

    def _topics_of(self, record: Record) -> set[Topic]:
        kind = record.kind
        topics: set[Topic] = {("needs", key) for key in needs(record)}
        topics.add(("kind", kind))
        for field in self._fields[kind]:
            for term in terms(record, field):
                topics.add(("field", kind, field, term))
        return topics
