"""Spaces out the starts of a workload that keeps failing or dying, however often it is woken."""

import time
from dataclasses import dataclass

import structlog

from marram.reconcile.queue import Outcome

FIRST_DELAY = 0.5
LONGEST_DELAY = 30.0

log = structlog.get_logger()


@dataclass
class Attempt:
    generation: str
    delay: float
    not_before: float
    problem: str | None = None


class Restarts:
    def __init__(self) -> None:
        self._last: dict[str, Attempt] = {}

    def wait(self, id: str, generation: str) -> Outcome | None:
        """What to wait for, or None if it may start now, which then counts as an attempt."""
        now, last = time.monotonic(), self._last.get(id)
        delay = FIRST_DELAY
        if last and last.generation == generation:
            if now < last.not_before:
                return _waiting(last)
            if now < last.not_before + LONGEST_DELAY:
                delay = min(last.delay * 2, LONGEST_DELAY)
        self._last[id] = Attempt(generation, delay, now + delay)
        return None

    def failed(self, id: str, error: Exception) -> Outcome:
        log.warning("start failed", id=id, exc_info=error)
        self._last[id].problem = str(error)
        return _waiting(self._last[id])

    def problem(self, id: str) -> str | None:
        return self._last[id].problem if id in self._last else None

    def forget(self, id: str) -> None:
        self._last.pop(id, None)


def _waiting(attempt: Attempt) -> Outcome:
    cause = attempt.problem or "It exited soon after it started."
    return Outcome(f"another start. {cause}", attempt.not_before - time.monotonic())
