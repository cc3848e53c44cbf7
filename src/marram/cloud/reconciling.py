"""Runs a reconciler whenever its record, or anything that its last pass read, changes.

So a reconciler declares no watches, and cannot forget one.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial

from marram.cloud.database import Change, Database
from marram.cloud.record import Record
from marram.cloud.transaction import on_read
from marram.cloud.view import Topic
from marram.reconcile.queue import Outcome, WorkQueue


@dataclass(frozen=True)
class Reconciler:
    name: str
    kind: type[Record] | None
    """`reconcile` gets the id of a record of this kind, which may be gone; with None, any key."""
    reconcile: Callable[[str], Awaitable[Outcome]]


@contextmanager
def unwatched() -> Iterator[None]:
    """A change to what is read within it does not wake the reconciler."""
    watching = on_read.set(None)
    try:
        yield
    finally:
        on_read.reset(watching)


class Loop:
    def __init__(self, reconciler: Reconciler) -> None:
        self._reconciler = reconciler
        self._prefix = reconciler.kind.key_of("") if reconciler.kind else ""
        self.queue = WorkQueue(reconciler.name, self._pass, prefix=self._prefix)
        self._readers: defaultdict[Topic, set[str]] = defaultdict(set)
        self._reads: dict[str, set[Topic]] = {}

    def notice(self, change: Change) -> None:
        if change.key.startswith(self._prefix):
            self.queue.wake(change.key.removeprefix(self._prefix))
        for topic in change.topics:
            for id in self._readers.get(topic, ()):
                self.queue.wake(id)

    async def _pass(self, id: str) -> Outcome:
        for topic in self._reads.pop(id, ()):
            self._readers[topic].discard(id)
            if not self._readers[topic]:
                del self._readers[topic]
        on_read.set(partial(self._subscribe, id))
        return await self._reconciler.reconcile(id)

    def _subscribe(self, id: str, topic: Topic) -> None:
        # Its own record wakes it anyway, and this way a deleted one leaves nothing behind.
        if topic != ("key", self._prefix + id):
            self._reads.setdefault(id, set()).add(topic)
            self._readers[topic].add(id)


@asynccontextmanager
async def reconciling(
    database: Database, reconcilers: Sequence[Reconciler]
) -> AsyncIterator[list[WorkQueue]]:
    """Run the reconcilers, starting with a pass over every record that exists."""
    loops = [Loop(reconciler) for reconciler in reconcilers]
    for loop in loops:
        database.listeners.append(loop.notice)
        for key in database.keys():  # noqa: SIM118
            loop.notice(Change(key, set()))
    try:
        yield [loop.queue for loop in loops]
    finally:
        for loop in loops:
            database.listeners.remove(loop.notice)
            await loop.queue.close()
