from unittest.mock import AsyncMock

from marram.guest.csi.node.messages import MESSAGES
from marram.guest.csi.node.rpc import constant


async def test_a_method_handles_a_stream_by_itself():
    stream = AsyncMock()
    await constant("Empty").handle(stream)
    stream.send_message.assert_awaited_once_with(MESSAGES["Empty"]())
