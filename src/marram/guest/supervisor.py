"""Keeps programs running with no help from the Marram service, and stops them in order."""

import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NoReturn, TypedDict

from marram.guest.console import complain, say

LOGS = Path("/var/log")
MAX_LOG_BYTES = 16 * 1024 * 1024
LONGEST_RESTART_DELAY = 10.0
STOP_SECONDS = 2.0
# A sleep stands still while its host is suspended, and a certificate's life does not.
LONGEST_SLEEP_SECONDS = 3600


def wait_until(
    condition: Callable[[], bool], first_delay: float = 0.01, at_most: float = float("inf")
) -> None:
    delay, deadline = first_delay, time.monotonic() + at_most
    while not condition() and time.monotonic() < deadline:
        time.sleep(delay)
        delay = min(delay * 1.02, 1.0)


def sleep_until(moment: float) -> None:
    """Until this many seconds since the epoch."""
    while (left := moment - time.time()) > 0:
        time.sleep(min(left, LONGEST_SLEEP_SECONDS))


class Kept(TypedDict):
    command: list[str]
    environment: dict[str, str]
    abrupt: bool
    pid: int | None


class Supervisor:
    def __init__(self, finish: Callable[[], None] = lambda: None) -> None:
        """`finish` is the last thing done at a stop."""
        self._finish = finish
        self._programs: dict[str, Kept] = {}
        self._keepers: dict[str, threading.Thread] = {}
        self._spawning = threading.Lock()
        self._stopping = False
        signal.signal(signal.SIGTERM, lambda *_: self._stop())

    def start(
        self,
        name: str,
        command: Sequence[str],
        variables: Mapping[str, str] | None = None,
        *,
        abrupt: bool = False,
    ) -> None:
        environment = {**os.environ, **(variables or {})}
        program = Kept(command=list(command), environment=environment, abrupt=abrupt, pid=None)
        self.adopt({name: program})

    def adopt(self, programs: Mapping[str, Kept]) -> None:
        """Those that have a pid must be children of this process."""
        for name, program in programs.items():
            keeper = threading.Thread(target=self._keep, args=(name, program), daemon=True)
            keeper.start()
            self._keepers[name], self._programs[name] = keeper, program

    @contextmanager
    def standing_still(self) -> Iterator[Mapping[str, Kept]]:
        """What a successor can adopt. Nothing is started meanwhile."""
        with self._spawning:
            if self._stopping:
                threading.Event().wait()  # The stop ends the process.
            yield self._programs

    def run_forever(self) -> NoReturn:
        while True:
            time.sleep(60)
            for name in list(self._programs):
                _rotate(LOGS / f"{name}.log")

    def _keep(self, name: str, program: Kept) -> None:
        delay = 0.1
        while not self._stopping:
            started = time.monotonic()
            try:
                ending = self._run(name, program)
            except OSError as error:
                ending = f"cannot start: {error}"
            if self._stopping:
                return
            complain(f"{name} {ending}")
            ran_well = time.monotonic() - started > LONGEST_RESTART_DELAY
            delay = 0.1 if ran_well else min(delay * 2, LONGEST_RESTART_DELAY)
            time.sleep(delay)

    def _run(self, name: str, program: Kept) -> str:
        """Returns how it ended."""
        LOGS.mkdir(parents=True, exist_ok=True)
        with (LOGS / f"{name}.log").open("ab+") as log:
            with self._spawning:
                if (pid := program["pid"]) is None:
                    pid = program["pid"] = _spawn(program, log)
                    say(f"{name} started")
            try:
                status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            finally:
                program["pid"] = None
            return f"exited with status {status}: {_last_line(log)}"

    def _stop(self) -> NoReturn:
        """Whatever still runs afterwards goes with the pid namespace."""
        self._stopping = True
        for name, program in reversed(list(self._programs.items())):
            if pid := program["pid"]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL if program["abrupt"] else signal.SIGTERM)
                self._keepers[name].join(STOP_SECONDS)
        say("stopped")
        self._finish()
        os._exit(0)


def _spawn(program: Kept, log: BinaryIO) -> int:
    return os.posix_spawnp(
        program["command"][0],
        program["command"],
        program["environment"],
        file_actions=[(os.POSIX_SPAWN_DUP2, log.fileno(), stream) for stream in (1, 2)],
        # Or it would inherit what Python ignores, and what this thread blocks.
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        setsigmask=(),
    )


def _last_line(log: BinaryIO) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - 1000))
    return log.read().decode(errors="replace").strip().rpartition("\n")[2]


def _rotate(log: Path) -> None:
    # A log that was deleted, or a full disk, must not take the machine down.
    with suppress(OSError):
        if log.stat().st_size > MAX_LOG_BYTES:
            shutil.copyfile(log, log.with_suffix(".log.1"))
            os.truncate(log, 0)
