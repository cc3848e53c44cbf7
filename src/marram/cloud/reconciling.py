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
from marram.cloud.transaction import Transaction, on_read
from marram.cloud.view import Topic
from marram.reconcile.queue import Outcome, WorkQueue

Reader = tuple[WorkQueue, str]


@dataclass(frozen=True)
class Reconciler:
    name: str
    kind: type[Record] | None
    """`reconcile` gets the id of a record of this kind, which may be gone; with None, any key."""
    reconcile: Callable[[str], Awaitable[Outcome]]
    minds_tags: bool = True
    """If not, a change to nothing but its record's tags does not wake it."""


def transacting(
    database: Database,
    name: str,
    kind: type[Record] | None,
    step: Callable[[Transaction, str], Outcome],
    minds_tags: bool = True,
) -> Reconciler:
    """A reconciler whose every pass is one transaction."""
    return Reconciler(name, kind, lambda id: database.transact(lambda tx: step(tx, id)), minds_tags)


@contextmanager
def unwatched() -> Iterator[None]:
    """A change to what is read within it does not wake the reconciler."""
    watching = on_read.set(None)
    try:
        yield
    finally:
        on_read.reset(watching)


class Loops:
    """Wakes a queue for each reconciler. A change costs only as much as it has readers."""

    def __init__(self, reconcilers: Sequence[Reconciler]) -> None:
        self.queues: list[WorkQueue] = []
        self._by_prefix: defaultdict[str, list[WorkQueue]] = defaultdict(list)
        self._minding_tags: defaultdict[str, list[WorkQueue]] = defaultdict(list)
        self._readers: defaultdict[Topic, dict[Reader, None]] = defaultdict(dict)
        self._reads: defaultdict[Reader, set[Topic]] = defaultdict(set)
        for reconciler in reconcilers:
            self._add(reconciler)

    def notice(self, change: Change) -> None:
        kind, _, id = change.key.partition("/")
        by_prefix = self._minding_tags if change.only_tags else self._by_prefix
        for queue in by_prefix[""]:
            queue.wake(change.key)
        for queue in by_prefix[f"{kind}/"]:
            queue.wake(id)
        for topic in change.topics:
            for queue, id in self._readers.get(topic, ()):
                queue.wake(id)

    def _add(self, reconciler: Reconciler) -> None:
        def run_pass(id: str) -> Awaitable[Outcome]:
            self._unsubscribe((queue, id))
            on_read.set(partial(self._subscribe, (queue, id), prefix + id))
            return reconciler.reconcile(id)

        prefix = reconciler.kind.key_of("") if reconciler.kind else ""
        queue = WorkQueue(reconciler.name, run_pass, prefix=prefix)
        self.queues.append(queue)
        self._by_prefix[prefix].append(queue)
        if reconciler.minds_tags:
            self._minding_tags[prefix].append(queue)

    def _subscribe(self, reader: Reader, own_key: str, topic: Topic) -> None:
        # Its own record wakes it anyway, and this way a deleted one leaves nothing behind.
        if topic[:2] != ("key", own_key):
            self._reads[reader].add(topic)
            self._readers[topic][reader] = None

    def _unsubscribe(self, reader: Reader) -> None:
        for topic in self._reads.pop(reader, ()):
            del self._readers[topic][reader]
            if not self._readers[topic]:
                del self._readers[topic]


class Loop(Loops):
    def __init__(self, reconciler: Reconciler) -> None:
        super().__init__([reconciler])
        (self.queue,) = self.queues


@asynccontextmanager
async def reconciling(
    database: Database, reconcilers: Sequence[Reconciler]
) -> AsyncIterator[list[WorkQueue]]:
    """Run the reconcilers, starting with a pass over every record that exists."""
    loops = Loops(reconcilers)
    database.listeners.append(loops.notice)
    for key in database.keys():  # noqa: SIM118
        loops.notice(Change(key, set()))
    try:
        yield list(loops.queues)
    finally:
        database.listeners.remove(loops.notice)
        for queue in loops.queues:
            await queue.close()
