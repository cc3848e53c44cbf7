"""Runs a workflow once for each fault at each of its steps.

The process forks at each step. The child meets the fault and runs on to the workflow's end, while
the parent waits, puts the files back, and goes on undisturbed. So no run repeats what came before
its fault, and a story's own variables need no saving.
"""

import asyncio
import gc
import os
import pickle
import random
import signal
import traceback
from collections import Counter
from contextlib import asynccontextmanager

from tests.faults.harness.picture import blurred, differences, picture
from tests.faults.harness.steps import Fault, actor

QUIET_SECONDS = 65
"""Past the longest retry, and the end of a watch."""
LOOKS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
"""The seconds between comparisons of a disturbed run with the undisturbed one."""
MOST_STEPS = 20_000
RUN_SECONDS = 120
"""Of real time, for a child that hangs."""


class Exploration:
    def __init__(self, world, share, only=""):
        self.findings = []
        self.runs = Counter()
        """By workflow."""
        self.writers = set()
        """The actors that have taken a step, within a workflow, which is more than a read."""
        self._world, self._share, self._only = world, share, only
        self._name = self._expected = self._pipe = None
        self._seen = Counter()

    @asynccontextmanager
    async def workflow(self, name):
        """The block must wait for what it asks for. It may not hold another."""
        self._name, self._expected = name, None
        self._seen.clear()
        self._world.steps.choose = self._choose
        if self._share:
            picture(self._world)  # The children inherit what this caches.
            if undisturbed := self._fork():
                problems, self._expected = undisturbed
                assert not problems, "\n".join([f"{name}, with no fault:", *problems])
        try:
            yield
            problems = await self._settle()
        except BaseException:
            if self._pipe is None:
                raise
            problems = [traceback.format_exc(-3)]
        problems = [*self._world.steps.broken, *problems]
        if self._pipe is not None:
            self._leave(problems)
        self._world.steps.choose = lambda *_: None
        assert not problems, "\n".join([f"{name}, with no fault:", *problems])

    async def _settle(self):
        world = self._world
        if self._expected is None:
            await asyncio.sleep(QUIET_SECONDS if self._share else LOOKS[1])
            return list(world.errors)
        for seconds in LOOKS:
            await asyncio.sleep(seconds)
            await world.service.started()
            world.service.check_invariants()
            if not (problems := differences(self._expected, picture(world), world.retried)):
                break
        return problems

    def _choose(self, step, faults):
        if Fault.CRASH in faults:
            self.writers.add(actor.get())
        step = blurred(step)
        self._seen[step] += 1
        for fault in sorted(faults, key=lambda fault: fault.value):
            title = f"{self._name} | {step} #{self._seen[step]} | {fault.value}"
            drawn = random.Random(title).random() if self.runs[self._name] else 0
            if self._only in title and drawn < self._share:
                self.runs[self._name] += 1
                if (result := self._fork()) is None:
                    return fault
                if problems := result[0]:
                    self.findings.append("\n    ".join([title, *problems]))
        return None

    def _fork(self):
        """None in the child. The parent gets the child's problems and its picture."""
        loop, files = asyncio.get_running_loop(), self._world.files.copy()
        reader, writer = os.pipe()
        if (child := os.fork()) == 0:
            gc.disable()
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(RUN_SECONDS)
            asyncio._set_running_loop(loop)
            self._pipe = writer
            self._seen.clear()
            self._world.steps.choose = self._count
            return None
        os.close(writer)
        with os.fdopen(reader, "rb") as pipe:
            result = pipe.read()
        _, status = os.waitpid(child, 0)
        self._world.files.restore(files)
        return pickle.loads(result) if result else ([f"It ended with the status {status}."], None)

    def _count(self, step, faults):
        """Steps take no virtual time, so a reconciler that spins would never meet a deadline."""
        self._seen[step] += 1
        if self._seen[step] > MOST_STEPS:
            self._leave([f"It spins at {step}."])

    def _leave(self, problems):
        try:
            if problems:
                problems += [f"logged: {each}" for each in self._world.errors]
            result = problems, None if self._expected else picture(self._world)
            with os.fdopen(self._pipe, "wb") as pipe:
                pickle.dump(result, pipe)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
