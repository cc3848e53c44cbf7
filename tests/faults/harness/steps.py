"""Each thing that the service does to the world outside it, and what can go wrong there."""

import asyncio
from contextvars import ContextVar
from enum import Enum
from errno import EIO

from marram.linux.commands import CommandFailed

STALL_SECONDS = 2
INJECTED = "An injected failure."

actor = ContextVar("actor", default="start-up")
"""The reconciler or the API call that the current task works for."""


class Fault(Enum):
    CRASH = "crash"
    """The service dies just after the effect. Dying just before is dying after the last one."""
    FAIL = "fail"
    """An error, in place of the effect."""
    FAIL_AFTER = "fail after"
    """The effect, and then an error."""
    REPEAT = "repeat"
    """The effect twice, and the second one's answer."""
    STALL = "stall"
    """All else runs on for a while before the effect, and again before the answer."""


OF_A_WRITE = tuple(Fault)
OF_A_READ = (Fault.FAIL, Fault.STALL)
OF_A_PART = (Fault.CRASH, Fault.FAIL_AFTER)


class Steps:
    def __init__(self, crash):
        self.choose = lambda name, faults: None
        """Hears of each step, and gives the fault that it should meet."""
        self.broken = []
        """The invariants that failed. An exception would be caught, and the step tried again."""
        self.dead = False
        """While it is set, what is left of the service unwinds with no effect."""
        self._crash = crash

    async def take(self, name, effect, error, faults=OF_A_WRITE):
        await asyncio.sleep(0)
        fault = self._fault_at(name, faults)
        if fault is Fault.FAIL:
            raise _failure(error)
        if fault is Fault.STALL:
            await asyncio.sleep(STALL_SECONDS)
        if fault is Fault.REPEAT:
            effect()
        try:
            return effect()
        except (OSError, CommandFailed) as refusal:
            raise _failure(OSError) if fault is Fault.REPEAT else refusal from None
        finally:
            if fault is Fault.STALL:
                await asyncio.sleep(STALL_SECONDS)
            self._afterwards(fault, error)

    def did(self, name):
        """Follows one change to the host, which may be one of many within a step."""
        self._afterwards(self._fault_at(name, OF_A_PART), OSError)

    def _fault_at(self, name, faults):
        if self.dead:
            raise asyncio.CancelledError
        return self.choose(f"{actor.get()}: {name}", faults)

    def _afterwards(self, fault, error):
        if fault is Fault.FAIL_AFTER:
            raise _failure(error)
        if fault is Fault.CRASH:
            self._crash()
            raise asyncio.CancelledError


def _failure(kind):
    return OSError(EIO, INJECTED) if kind is OSError else kind(INJECTED)
