"""Values worked out from records. Each is dropped as soon as anything that it read changes."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

MAX_MEMOS = 2048
"""Once so many have been made, all are dropped."""


class Memo(NamedTuple):
    value: Any
    reads: Mapping[Any, str]
    """Each topic, with the key that a commit must compare for it."""


class Memos:
    def __init__(self) -> None:
        self._kept: dict[Hashable, Memo] = {}
        self._readers: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
        self._made = 0

    def get(self, name: Hashable) -> Memo | None:
        return self._kept.get(name)

    def keep(self, name: Hashable, memo: Memo) -> None:
        if self._made == MAX_MEMOS:
            self._kept.clear()
            self._readers.clear()
            self._made = 0
        self._made += 1
        self._kept[name] = memo
        for topic in memo.reads:
            self._readers[topic].add(name)

    def spoil(self, topics: Iterable[Hashable]) -> None:
        for topic in topics:
            for name in self._readers.pop(topic, ()):
                self._kept.pop(name, None)
