"""Serves a handler on a socket, with uvicorn's HTTP protocol. An idle listener does no work."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from email.utils import formatdate
from functools import partial
from typing import Any

from uvicorn.config import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from marram.wire.sigv4 import HttpRequest

MAX_BODY_BYTES = 1024 * 1024
MAX_HEAD_BYTES = 64 * 1024
REQUEST_SECONDS = 30
IDLE_SECONDS = 120
"""Longer than Go's clients keep a connection, so that they never send on one that is closing."""


@dataclass(frozen=True, slots=True)
class Request(HttpRequest):
    client: str
    """The peer's IP address."""
    socket: socket.socket
    secure: bool = False
    """Whether it came over TLS."""


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    body: bytes = b""
    content_type: str = "text/plain; charset=utf-8"
    headers: Mapping[str, str] = field(default_factory=dict)


Handler = Callable[[Request], Awaitable[Response]]
BodyLimit = Callable[[Request], int]
"""In bytes, for a request whose body has not been read yet."""
Refusal = Callable[[Request, str], Response]


@dataclass(frozen=True)
class Listener:
    _server: asyncio.Server
    _state: ServerState

    def close(self) -> None:
        """Close the socket, and drop its connections."""
        self._server.close()
        for connection in list(self._state.connections):
            connection.transport.abort()


async def listen(
    sock: socket.socket,
    handler: Handler,
    *,
    tls: ssl.SSLContext | None = None,
    max_body: BodyLimit = lambda head: MAX_BODY_BYTES,
    too_large: Refusal = lambda request, cause: Response(413, cause.encode()),
) -> Listener:
    """Take over a bound socket. `too_large` answers a request whose body passes `max_body`."""
    config = Config(
        partial(_exchange, handler, max_body, too_large),
        interface="asgi3",
        http=_Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=IDLE_SECONDS,
    )
    state = ServerState()
    server = await asyncio.get_running_loop().create_server(
        lambda: _Connection(config, state, {}),
        sock=sock,
        backlog=1024,
        ssl=tls,
        ssl_handshake_timeout=REQUEST_SECONDS if tls else None,
    )
    return Listener(server, state)


class _Connection(HttpToolsProtocol):
    """Adds the limits that uvicorn lacks: on a request's head, and on the time that it takes."""

    _timer: asyncio.TimerHandle | None = None
    _head_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state["socket"] = transport.get_extra_info("socket")
        self._drop_in(REQUEST_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._drop_in(None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The request's head is over {MAX_HEAD_BYTES} bytes.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._drop_in(REQUEST_SECONDS)

    def on_body(self, body: bytes) -> None:
        self._head_bytes -= len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        self._drop_in(IDLE_SECONDS)
        super().on_message_complete()

    def _drop_in(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(seconds, self.transport.abort) if seconds else None


async def _exchange(
    handler: Handler, max_body: BodyLimit, too_large: Refusal, scope: Any, receive: Any, send: Any
) -> None:
    head = _request(scope)
    body, more, limit = bytearray(), True, max_body(head)
    while more and len(body) <= limit:
        message = await receive()
        if message["type"] == "http.disconnect":
            return
        body += message["body"]
        more = message["more_body"]
    request = replace(head, body=bytes(body))
    if len(body) > limit:
        response = too_large(request, f"A request's body may have at most {limit} bytes.")
    else:
        response = await handler(request)
    headers = {
        "date": formatdate(usegmt=True),
        "content-type": response.content_type,
        "content-length": str(len(response.body)),
        **response.headers,
    }
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": response.status, "headers": encoded})
    await send({"type": "http.response.body", "body": response.body})


def _request(scope: Any) -> Request:
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode(), raw_value.decode(errors="replace")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return Request(
        scope["method"],
        scope["raw_path"].decode(),
        scope["query_string"].decode(errors="replace"),
        headers,
        b"",
        scope["client"][0] if scope["client"] else "",
        scope["state"]["socket"],
        scope["scheme"] == "https",
    )
