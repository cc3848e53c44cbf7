"""Serves plain functions as methods that take and give CSI's messages."""

from functools import partial
from typing import Any

from grpclib.server import Stream

from marram.guest.csi.node.messages import MESSAGES
from marram.guest.plugins import rpc
from marram.guest.plugins.rpc import Answer as Answer

serving = partial(rpc.serving, messages=MESSAGES)


class Method(rpc.Method):
    async def handle(self, stream: Stream[Any, Any]) -> None:
        await self.serve(MESSAGES[self.reply], stream)


def constant(reply: str, **fields: Any) -> Method:
    return Method(rpc.constant(reply, **fields).answer, reply=reply)
