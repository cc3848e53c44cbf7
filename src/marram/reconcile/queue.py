"""Level-triggered work: one pass at a time for each key, and never a lost wake-up."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

import structlog

FIRST_RETRY_SECONDS = 0.1
LAST_RETRY_SECONDS = 30.0

log = structlog.get_logger()


@dataclass(frozen=True)
class Outcome:
    """What a pass waits for, in a sentence, and when to look again if nothing wakes it."""

    waiting_for: str = ""
    again_in: float | None = None


SETTLED = Outcome()

waker: ContextVar[Callable[[], None]] = ContextVar("waker")
"""Within a pass, a function that asks for another pass over the same key."""


class WorkQueue:
    """Runs `reconcile(key)` after each `wake(key)`. A pass that raises is retried with back-off."""

    def __init__(self, name: str, reconcile: Callable[[str], Awaitable[Outcome]]) -> None:
        self.name = name
        self.waits: dict[str, str] = {}
        self._reconcile = reconcile
        self._woken: set[str] = set()
        self._passes: dict[str, asyncio.Task[None]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._retry_delays: dict[str, float] = {}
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
                self._woken.discard(key)
                if timer := self._timers.pop(key, None):
                    timer.cancel()
                self._note(key, await self._pass(key))
                await asyncio.sleep(0)
        finally:
            del self._passes[key]

    async def _pass(self, key: str) -> Outcome:
        try:
            outcome = await self._reconcile(key)
        except Exception as error:
            delay = self._retry_delays.get(key, FIRST_RETRY_SECONDS)
            self._retry_delays[key] = min(delay * 2, LAST_RETRY_SECONDS)
            outcome = Outcome(f"a retry, after this error: {error}", delay)
            if self.waits.get(key) != outcome.waiting_for:
                log.exception("pass failed", queue=self.name, key=key)
            return outcome
        self._retry_delays.pop(key, None)
        return outcome

    def _note(self, key: str, outcome: Outcome) -> None:
        if outcome.waiting_for != self.waits.get(key, ""):
            log.info("reconciled", queue=self.name, key=key, waiting_for=outcome.waiting_for)
        if outcome.waiting_for:
            self.waits[key] = outcome.waiting_for
        else:
            self.waits.pop(key, None)
        if outcome.again_in is not None:
            loop = asyncio.get_running_loop()
            self._timers[key] = loop.call_later(max(outcome.again_in, 0), self.wake, key)
