"""Follows the host's last orders, whether or not the host is still there."""

import asyncio
import json
import resource
from contextlib import suppress

from marram.guest.balancer.haproxy import HAProxy
from marram.guest.balancer.health import Checks
from marram.linux.balancing import MAX_LINE_BYTES, SOCKET, Orders, Report

RETRY_SECONDS = 5


class Balancer:
    def __init__(self) -> None:
        self._changed = asyncio.Event()
        self._haproxy = HAProxy(self._changed.set)
        self._checks = Checks(self._changed.set)
        self._orders: Orders | None = None
        self._report = Report(running=False, problem=None, health={})
        self._host: asyncio.StreamWriter | None = None

    async def run(self) -> None:
        await asyncio.start_unix_server(self._hear, SOCKET, limit=MAX_LINE_BYTES)
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(RETRY_SECONDS if self._report["problem"] else None):
                    await self._changed.wait()
            self._changed.clear()
            if self._orders:
                await self._follow(self._orders)

    async def _follow(self, orders: Orders) -> None:
        # The report says what is in effect, so it has the health that HAProxy was told of.
        health = self._checks.follow(orders["pools"])
        problem = None
        try:
            await self._haproxy.follow(orders, health)
        except OSError as error:
            problem = str(error)
        report = Report(running=self._haproxy.running, problem=problem, health=health)
        if report != self._report:
            self._report = report
            self._tell()

    async def _hear(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._host = writer
        self._tell()
        # The host may be killed in the middle of a line.
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                self._orders = json.loads(await reader.readuntil())
                self._changed.set()
        writer.close()

    def _tell(self) -> None:
        if self._host and not self._host.is_closing():
            self._host.write(json.dumps(self._report).encode() + b"\n")


# Each check holds a socket, and a thousand targets may be silent at once.
_, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
asyncio.run(Balancer().run())
