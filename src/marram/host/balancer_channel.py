"""The host's end of its talk with the init of a load balancer's sandbox."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress

import msgspec

from marram.linux.balancing import MAX_LINE_BYTES, SOCKET, Orders, Report
from marram.linux.namespaces import Namespace


class Channel:
    """`report` is always the latest. A new one, and the channel's end, call `on_change`."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        report: Report,
        on_change: Callable[[], None],
    ) -> None:
        self.report = report
        self._writer = writer
        self._sent: Orders | None = None
        self._listener = asyncio.create_task(self._listen(reader))
        self._on_change = on_change

    @classmethod
    async def open(cls, namespace: Namespace, on_change: Callable[[], None]) -> "Channel | None":
        """None while nothing listens."""
        with namespace.entered():
            made = socket.socket(socket.AF_UNIX)
        with ExitStack() as undo, suppress(ConnectionError, EOFError):
            undo.enter_context(made).setblocking(False)
            made.connect(SOCKET)
            undo.pop_all()
            reader, writer = await asyncio.open_unix_connection(sock=made, limit=MAX_LINE_BYTES)
            undo.callback(writer.close)
            report = await _read(reader)
            undo.pop_all()
            return cls(reader, writer, report, on_change)
        return None

    @property
    def is_open(self) -> bool:
        return not self._writer.is_closing()

    def send(self, orders: Orders) -> None:
        if orders != self._sent and self.is_open:
            self._writer.write(msgspec.json.encode(orders) + b"\n")
            self._sent = orders

    def close(self) -> None:
        self._listener.cancel()
        self._writer.close()

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with suppress(OSError, EOFError, ValueError, asyncio.LimitOverrunError):
            while True:
                self.report = await _read(reader)
                self._on_change()
        self._writer.close()
        self._on_change()


async def _read(reader: asyncio.StreamReader) -> Report:
    return msgspec.json.decode(await reader.readuntil(), type=Report)
