"""Keeps programs running with no help from the Marram service, and stops them in order."""

import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NoReturn

from marram.guest.console import complain, say

LOGS = Path("/var/log")
MAX_LOG_BYTES = 16 * 1024 * 1024
LONGEST_RESTART_DELAY = 10.0
STOP_SECONDS = 2.0


def wait_until(
    condition: Callable[[], bool], first_delay: float = 0.01, at_most: float = float("inf")
) -> None:
    delay, deadline = first_delay, time.monotonic() + at_most
    while not condition() and time.monotonic() < deadline:
        time.sleep(delay)
        delay = min(delay * 1.02, 1.0)


class Supervisor:
    def __init__(self, finish: Callable[[], None] = lambda: None) -> None:
        """`finish` is the last thing done at a stop."""
        self._finish = finish
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._abrupt: set[str] = set()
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
        if abrupt:
            self._abrupt.add(name)
        environment = {**os.environ, **(variables or {})}
        threading.Thread(target=self._keep, args=(name, command, environment), daemon=True).start()

    def run_forever(self) -> NoReturn:
        while True:
            time.sleep(60)
            for name in list(self._processes):
                _rotate(LOGS / f"{name}.log")

    def _keep(self, name: str, command: Sequence[str], environment: dict[str, str]) -> None:
        delay = 0.1
        while not self._stopping:
            started = time.monotonic()
            try:
                ending = self._run(name, command, environment)
            except OSError as error:
                ending = f"cannot start: {error}"
            if self._stopping:
                return
            complain(f"{name} {ending}")
            ran_well = time.monotonic() - started > LONGEST_RESTART_DELAY
            delay = 0.1 if ran_well else min(delay * 2, LONGEST_RESTART_DELAY)
            time.sleep(delay)

    def _run(self, name: str, command: Sequence[str], environment: dict[str, str]) -> str:
        """Returns how it ended."""
        LOGS.mkdir(parents=True, exist_ok=True)
        with (LOGS / f"{name}.log").open("ab+") as log:
            process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
            self._processes[name] = process
            say(f"{name} started")
            return f"exited with status {process.wait()}: {_last_line(log)}"

    def _stop(self) -> NoReturn:
        """Whatever still runs afterwards goes with the pid namespace."""
        self._stopping = True
        for name, process in reversed(list(self._processes.items())):
            process.send_signal(signal.SIGKILL if name in self._abrupt else signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_SECONDS)
        say("stopped")
        self._finish()
        os._exit(0)


def _last_line(log: BinaryIO) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - 1000))
    return log.read().decode(errors="replace").strip().rpartition("\n")[2]


def _rotate(log: Path) -> None:
    # A log that was deleted, or a full disk, must not take the machine down.
    with suppress(OSError):
        if log.stat().st_size > MAX_LOG_BYTES:
            shutil.copyfile(log, log.with_suffix(".log.1"))
            os.truncate(log, 0)
