"""One installation: the service's real code, on virtual time, above stand-ins for Linux."""

import asyncio
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
import structlog

from marram.blobs.folder import Blobs
from marram.daemon.home import Home
from marram.daemon.settings import Settings
from marram.host.site import Site
from tests.faults.harness.client import Client
from tests.faults.harness.exploration import Exploration
from tests.faults.harness.files import Files
from tests.faults.harness.patching import VirtualLoop, confine
from tests.faults.harness.picture import picture
from tests.faults.harness.service import Service
from tests.faults.harness.steps import INJECTED, actor
from tests.faults.stand_ins.containers import Containers, NamedLayers
from tests.faults.stand_ins.guests import Guests
from tests.faults.stand_ins.networking import Networking

PATIENCE_SECONDS = 600


class World:
    def __init__(self, patch, folder, share, only):
        self.errors = []
        """Those that the service has logged."""
        self.failed, self.retried = set(), False
        self.free_bytes = 1 << 40
        settings = Settings(home=Home(folder), cache=folder, memory_mib=64 * 1024)
        self.site = Site(settings.home.state, NamedLayers(folder))
        self.site.state.mkdir()
        self.files = Files(self.site.state)
        self.guests = Guests(patch, self)
        self.service = Service(patch, settings, self.guests.connect)
        self.steps = self.service.steps
        self.networking = Networking(patch, self.steps)
        self.containers = Containers(patch, self.steps, self.networking, self.guests.start)
        self.aws = Client(self.service)
        self.exploration = Exploration(self, share, only)
        self.workflow = self.exploration.workflow
        self._delete_blobs_as_steps(patch)
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=self.free_bytes))

    async def until(self, condition):
        """The first true value of `condition(tx)`."""
        waited, pause = 0, 0.25
        while waited < PATIENCE_SECONDS:
            await self.service.started()
            if value := condition(self.service.records):
                return value
            await asyncio.sleep(pause)
            waited, pause = waited + pause, min(pause * 1.25, 10)
        waits = (fact for fact in picture(self) if " waits for " in fact)
        raise TimeoutError("\n".join(["It never came about.", *waits, *self.errors]))

    def accept_failure(self, record, *, lasting=True):
        """A request may fail for good, if its record names the cause. The story then asks again."""
        assert INJECTED in repr(record), record
        self.retried = True
        if lasting:
            self.failed.add(record.id)

    async def restart_after(self, absence):
        """The service is away for so long, while workloads run on."""
        await self.service.started()
        self.service.crash()
        asyncio.get_running_loop().epoch += absence
        await self.service.started()

    async def lose_power(self):
        await self.service.started()
        self.service.crash()
        self.containers.lose_power()
        self.networking.lose_power()
        await self.service.started()

    def hear(self, logger, level, event):
        if level == "exception" or (level == "error" and "exc_info" in event):
            error = event.get("exc_info")
            error = error if isinstance(error, Exception) else sys.exception()
            self.errors.append(f"{event['event']}, in {actor.get()}: {error!r}")
        raise structlog.DropEvent

    def _delete_blobs_as_steps(self, patch):
        def delete(blobs, name, delete=Blobs.delete):
            if (blobs.root / name).exists():
                delete(blobs, name)
                self.steps.did("delete a blob")

        patch.setattr(Blobs, "delete", delete)


@contextmanager
def simulation(share=0.0, only=""):
    """Gives a world, and the function that runs a coroutine in it."""
    logging = structlog.get_config()
    with (
        tempfile.TemporaryDirectory(prefix="marram-faults-", dir="/dev/shm") as folder,
        pytest.MonkeyPatch.context() as patch,
        asyncio.Runner(loop_factory=VirtualLoop) as runner,
    ):

        async def make():
            return World(patch, Path(folder), share, only)

        async def beside_the_service(coroutine):
            world.service.outsiders.add(task := asyncio.current_task())
            try:
                await world.service.started()
                return await coroutine
            finally:
                world.service.outsiders.remove(task)

        confine(patch, runner.get_loop())
        structlog.configure([lambda *entry: world.hear(*entry)])
        try:
            world = runner.run(make())
            yield world, lambda coroutine: runner.run(beside_the_service(coroutine))
        finally:
            runner.close()
            structlog.configure(**logging)


def explore(story, share, only=""):
    with simulation(share, only) as (world, run):
        run(story(world))
    return world
