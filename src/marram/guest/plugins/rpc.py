"""Serves plain functions as gRPC methods on a Unix socket."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from grpclib.const import Cardinality, Handler
from grpclib.server import Server, Stream

from marram.guest.plugins.messages import Messages

Answer = dict[str, Any] | None
"""The fields of a reply."""


@dataclass(frozen=True)
class Method:
    answer: Callable[[Any], Awaitable[Answer]]
    request: str = "Empty"
    reply: str = "Empty"
    cardinality = Cardinality.UNARY_UNARY

    async def serve(self, reply: Any, stream: Stream[Any, Any]) -> None:
        fields = await self.answer(await stream.recv_message())
        await stream.send_message(reply(**fields or {}))


@dataclass(frozen=True)
class Feed:
    """A method that goes on replying."""

    answers: Callable[[Any], AsyncIterator[Answer]]
    request: str = "Empty"
    reply: str = "Empty"
    cardinality = Cardinality.UNARY_STREAM

    async def serve(self, reply: Any, stream: Stream[Any, Any]) -> None:
        async for fields in self.answers(await stream.recv_message()):
            await stream.send_message(reply(**fields or {}))


def constant(reply: str, **fields: Any) -> Method:
    async def answer(_: Any) -> Answer:
        return fields

    return Method(answer, reply=reply)


@dataclass(frozen=True)
class _Service:
    methods: Mapping[str, Method | Feed]
    messages: Messages

    def __mapping__(self) -> dict[str, Handler]:
        return {path: self._handler(method) for path, method in self.methods.items()}

    def _handler(self, method: Method | Feed) -> Handler:
        request, reply = self.messages[method.request], self.messages[method.reply]
        return Handler(partial(method.serve, reply), method.cardinality, request, reply)


@asynccontextmanager
async def serving(
    socket: Path, methods: Mapping[str, Method | Feed], messages: Messages
) -> AsyncIterator[None]:
    """`methods` are by their paths, such as `/csi.v1.Node/NodeGetInfo`."""
    server = Server([_Service(methods, messages)])
    socket.unlink(missing_ok=True)
    await server.start(path=str(socket))
    try:
        yield
    finally:
        server.close()
