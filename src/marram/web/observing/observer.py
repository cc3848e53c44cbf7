"""Everything that is told of an API call."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter

import structlog

from marram.cloud.database import Database, on_commit
from marram.cloud.timings import Timings
from marram.web.observing.audit import AuditLog
from marram.web.observing.calls import ApiCall
from marram.web.observing.events import Events

log = structlog.get_logger()


class Observer:
    def __init__(self, database: Database, folder: Path, audit_mib: int) -> None:
        self.folder = folder
        self.audit = AuditLog(folder / "audit", audit_mib * 2**20)
        self.events = Events(database, folder / "events")
        self.timings: defaultdict[tuple[str, str], Timings] = defaultdict(Timings)
        self.errors: Counter[tuple[str, str, str]] = Counter()
        self.throttles: Counter[tuple[str, str]] = Counter()

    def note(self, call: ApiCall) -> None:
        """Before the call is answered. A fault here must not fail a call that took effect."""
        operation = call.service, call.name
        self.timings[operation].add(perf_counter() - call.began)
        if call.error:
            self.errors[*operation, call.error_code] += 1
        if call.throttled:
            self.throttles[operation] += 1
        try:
            if entry := self.audit.record(call):
                self.events.note_call(call, entry)
        except Exception:
            log.exception("call not audited", request_id=call.id, operation=call.name)

    def close(self) -> None:
        self.audit.close()
        self.events.close()


@contextmanager
def observed(observer: Observer | None, call: ApiCall) -> Iterator[ApiCall]:
    """The block answers the call, and fills it in."""
    token = on_commit.set(call.written.extend)
    try:
        yield call
    finally:
        on_commit.reset(token)
        if observer:
            observer.note(call)
