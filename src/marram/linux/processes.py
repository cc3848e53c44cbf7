"""A process that is not our child, held by a descriptor so that its pid cannot be reused."""

import asyncio
import os
import signal
from contextlib import suppress


class Process:
    def __init__(self, pid: int) -> None:
        self._descriptor = os.pidfd_open(pid)
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[None] = self._loop.create_future()
        self._loop.add_reader(self._descriptor, self._reap)

    async def end(self, grace_seconds: float) -> None:
        """Ask it to stop, and kill it when the time is up."""
        if grace_seconds:
            self._send(signal.SIGTERM)
            await asyncio.wait([self.exited], timeout=grace_seconds)
        self._send(signal.SIGKILL)
        await asyncio.wait([self.exited])

    def _send(self, number: signal.Signals) -> None:
        if not self.exited.done():
            with suppress(ProcessLookupError):
                signal.pidfd_send_signal(self._descriptor, number)

    def _reap(self) -> None:
        self._loop.remove_reader(self._descriptor)
        # It is our child after all when the service is a container's first process.
        with suppress(ChildProcessError):
            os.waitid(os.P_PIDFD, self._descriptor, os.WEXITED | os.WNOHANG)
        os.close(self._descriptor)
        self.exited.set_result(None)
