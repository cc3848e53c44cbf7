"""Level-triggered work: one pass at a time for each key, and never a lost wake-up."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

import structlog

FIRST_RETRY_SECONDS = 0.1
LAST_RETRY_SECONDS = 30.0
EAGER_RETRIES = 3
HELD_SECONDS = 1.0
"""After the eager retries, not even a wake repeats a failed pass sooner than this."""
INCIDENTAL = re.compile(r"[0-9a-f]{6,}|[0-9]+")
"""Times, counts and ids, which differ between two occurrences of one error."""

log = structlog.get_logger()


@dataclass(frozen=True)
class Outcome:
    """What a pass waits for, in a sentence, and when to look again if nothing wakes it."""

    waiting_for: str = ""
    again_in: float | None = None


SETTLED = Outcome()

waker: ContextVar[Callable[[], None]] = ContextVar("waker")
"""Within a pass, a function that asks for another pass over the same key."""


@dataclass(slots=True)
class Failure:
    """A run of passes that raised."""

    count: int = 0
    delay: float = FIRST_RETRY_SECONDS / 2
    held_until: float = 0
    logged: tuple[str, ...] = ()
    """The last few distinct errors, so that two which alternate are each logged once."""


class WorkQueue:
    """Runs `reconcile(key)` after each `wake(key)`.

    A pass that raises is retried with back-off, and its error is logged once.
    """

    def __init__(
        self, name: str, reconcile: Callable[[str], Awaitable[Outcome]], *, prefix: str = ""
    ) -> None:
        self.name = name
        self.prefix = prefix
        """Before a key, it says what kind of thing the key names."""
        self.waits: dict[str, str] = {}
        self.failing: dict[str, Failure] = {}
        self.listeners: list[Callable[[str], None]] = []
        """Told of each key that begins to wait, ceases to, or waits for something else."""
        self.pass_count = 0
        self.failure_count = 0
        self._reconcile = reconcile
        self._woken: set[str] = set()
        self._passes: dict[str, asyncio.Task[None]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._closed = False

    def wake(self, key: str) -> None:
        if self._closed:
            return
        self._woken.add(key)
        if key not in self._passes:
            self._passes[key] = asyncio.create_task(self._work(key), name=f"{self.name} {key}")

    async def close(self) -> None:
        self._closed = True
        for timer in self._timers.values():
            timer.cancel()
        for task in self._passes.values():
            task.cancel()
        await asyncio.gather(*self._passes.values(), return_exceptions=True)

    async def _work(self, key: str) -> None:
        waker.set(partial(self.wake, key))
        try:
            while key in self._woken:
                await self._hold_back(key)
                self._woken.discard(key)
                if timer := self._timers.pop(key, None):
                    timer.cancel()
                self._note(key, await self._pass(key))
                await asyncio.sleep(0)
        finally:
            del self._passes[key]

    async def _hold_back(self, key: str) -> None:
        """A failing pass may wake itself by what it writes, and must not spin."""
        failure = self.failing.get(key)
        if failure and (left := failure.held_until - asyncio.get_running_loop().time()) > 0:
            await asyncio.sleep(left)

    async def _pass(self, key: str) -> Outcome:
        self.pass_count += 1
        try:
            outcome = await self._reconcile(key)
        except Exception as error:
            return self._fail(key, error)
        self.failing.pop(key, None)
        return outcome

    def _fail(self, key: str, error: Exception) -> Outcome:
        self.failure_count += 1
        failure = self.failing.setdefault(key, Failure())
        failure.count += 1
        failure.delay = min(failure.delay * 2, LAST_RETRY_SECONDS)
        if failure.count > EAGER_RETRIES:
            held = min(failure.delay, HELD_SECONDS)
            failure.held_until = asyncio.get_running_loop().time() + held
        cause = str(error) or type(error).__name__
        if (gist := INCIDENTAL.sub("", cause)) not in failure.logged:
            failure.logged = (*failure.logged[-7:], gist)
            log.error("pass failed", queue=self.name, key=key, exc_info=error)
        return Outcome(f"a retry, after this error: {cause}", failure.delay)

    def _note(self, key: str, outcome: Outcome) -> None:
        if outcome.again_in is not None:
            loop = asyncio.get_running_loop()
            self._timers[key] = loop.call_later(max(outcome.again_in, 0), self.wake, key)
        if outcome.waiting_for == self.waits.get(key, ""):
            return
        if outcome.waiting_for:
            self.waits[key] = outcome.waiting_for
        else:
            del self.waits[key]
        if key not in self.failing:
            log.info("reconciled", queue=self.name, key=key, waiting_for=outcome.waiting_for)
        for listener in self.listeners:
            listener(key)
