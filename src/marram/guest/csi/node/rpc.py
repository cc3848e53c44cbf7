"""Serves plain functions as unary gRPC methods on a Unix socket."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grpclib.const import Cardinality, Handler
from grpclib.server import Server, Stream

from marram.guest.csi.node.messages import MESSAGES

Answer = dict[str, Any] | None
"""The fields of a reply."""


@dataclass(frozen=True)
class Method:
    answer: Callable[[Any], Awaitable[Answer]]
    request: str = "Empty"
    reply: str = "Empty"

    async def handle(self, stream: Stream[Any, Any]) -> None:
        fields = await self.answer(await stream.recv_message())
        await stream.send_message(MESSAGES[self.reply](**fields or {}))


def constant(reply: str, **fields: Any) -> Method:
    async def answer(_: Any) -> Answer:
        return fields

    return Method(answer, reply=reply)


@dataclass(frozen=True)
class _Service:
    methods: Mapping[str, Method]

    def __mapping__(self) -> dict[str, Handler]:
        unary = Cardinality.UNARY_UNARY
        return {
            path: Handler(method.handle, unary, MESSAGES[method.request], MESSAGES[method.reply])
            for path, method in self.methods.items()
        }


@asynccontextmanager
async def serving(socket: Path, methods: Mapping[str, Method]) -> AsyncIterator[None]:
    """`methods` are by their paths, such as `/csi.v1.Node/NodeGetInfo`."""
    server = Server([_Service(methods)])
    socket.unlink(missing_ok=True)
    await server.start(path=str(socket))
    try:
        yield
    finally:
        server.close()
