"""The real service, but for its machine driver, so that thousands of instances can be `running`.

Control planes and every reconciler are the product's own. So are routers, unless they are left out.
"""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from marram.cloud.ec2.records import Instance
from marram.daemon.__main__ import main
from marram.daemon.launch import READY
from marram.host import agent
from marram.reconcile.queue import SETTLED

ROOM_FOR_ALL = {"MARRAM_MEMORY_MIB": str(2**30)}
QUIET_SECONDS = 0.005


class RecordDriver:
    """Each machine is running as soon as it is asked for, and is nothing."""

    def __init__(self, database, _):
        self._database = database

    async def running(self, id):
        return self._database.read().require(Instance, id).generation

    async def halt(self, id):
        pass

    remove = halt


async def no_router(*_):
    return SETTLED


class Service:
    def __init__(self, pid):
        self.pid = pid
        self._proc = Path(f"/proc/{pid}")

    def cpu_seconds(self):
        """With that of the programs that it has run, such as nft."""
        own = sum(int(text.split()[0]) for text in self._of_each_thread("schedstat"))
        ticks = self._proc.joinpath("stat").read_text().rpartition(")")[2].split()[13:15]
        return own / 1e9 + sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    def settle(self):
        """Wait until it has done all that the last call gave its reconcilers to do."""
        before = None
        while (seen := None if self._is_busy() else self.cpu_seconds()) is None or seen != before:
            before = seen
            time.sleep(QUIET_SECONDS)

    def _is_busy(self):
        states = {text.rpartition(")")[2].split()[0] for text in self._of_each_thread("stat")}
        return states != {"S"} or any(self._of_each_thread("children"))

    def _of_each_thread(self, name):
        return [path.read_text() for path in self._proc.glob(f"task/*/{name}")]


@contextmanager
def record_service(marram, *, routers=True):
    """Enters once the API answers."""
    marram.home.root.mkdir(exist_ok=True)
    reading, writing = os.pipe()
    with marram.home.log.open("a") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "benchmarks.record_service", str(writing), str(routers)],
            env=marram.shell | ROOM_FOR_ALL,
            stdout=log,
            stderr=log,
            pass_fds=[writing],
        )
    os.close(writing)
    with process, os.fdopen(reading) as news:
        try:
            assert news.read() == READY, marram.home.log.read_text()
            yield Service(process.pid)
        finally:
            process.terminate()


if __name__ == "__main__":
    agent.Drivers = RecordDriver
    if sys.argv[2] == "False":
        agent.Networks.reconcile = no_router
    main()
