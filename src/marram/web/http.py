"""Serves a handler on a socket, with uvicorn's HTTP protocol. An idle listener does no work."""

import asyncio
import base64
import socket
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from email.utils import formatdate
from functools import lru_cache, partial
from math import inf
from typing import Any, BinaryIO, cast

import structlog
from uvicorn.config import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from marram.wire.sigv4 import HttpRequest

MAX_BODY_BYTES = 1024 * 1024
MAX_HEAD_BYTES = 64 * 1024
REQUEST_SECONDS = 30
IDLE_SECONDS = 120
"""Longer than Go's clients keep a connection, so that they never send on one that is closing."""
STALL_SECONDS = 120
PIECE_BYTES = 512 * 1024

log = structlog.get_logger()


class BrokenOff(Exception):
    """The client left, or stalled, before the end of a body."""


@dataclass(slots=True)
class Request(HttpRequest):
    client: str
    """The peer's IP address."""
    socket: socket.socket
    secure: bool = False
    """Whether it came over TLS."""
    stream: AsyncIterator[bytes] | None = None
    """The body, where it has no limit. The client is held back until each piece is asked for."""

    @property
    def declared_length(self) -> float:
        """Of the body. One that comes in chunks may have any."""
        if "transfer-encoding" in self.headers:
            return inf
        return float(self.headers.get("content-length", 0))

    def basic_credentials(self) -> tuple[str, str] | None:
        """The name and the password of HTTP's Basic scheme."""
        scheme, _, encoded = self.headers.get("authorization", "").partition(" ")
        try:
            name, _, password = base64.b64decode(encoded).decode().partition(":")
        except ValueError:
            return None
        return (name, password.strip()) if scheme.lower() == "basic" else None

    async def pieces(self) -> AsyncIterator[bytes]:
        if self.stream is None:
            yield self.body
        else:
            async for piece in self.stream:
                yield piece


@dataclass(frozen=True, slots=True)
class Excerpt:
    """The next `length` bytes of a file, which is closed once they are sent."""

    file: BinaryIO
    length: int


@dataclass(frozen=True, slots=True)
class Relay:
    """`length` bytes from elsewhere. If `rest` fails, the client's connection is broken."""

    length: int
    first: bytes
    rest: AsyncIterator[bytes]


@dataclass(slots=True)
class Response:
    status: int
    body: bytes = b""
    content_type: str = "text/plain; charset=utf-8"
    headers: Mapping[str, str] = field(default_factory=dict)
    excerpt: Excerpt | None = None
    """Takes the place of `body`, and is read as fast as the client takes it."""
    relay: Relay | None = None
    """Likewise."""


Handler = Callable[[Request], Awaitable[Response]]
BodyLimit = Callable[[Request], int | None]
"""In bytes, for a request whose body has not been read yet. With None, the handler streams it."""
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


class _Joining:
    """Stands for a transport, so that a head and its body can leave in one packet."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self.holds_next = False
        self.is_closing = transport.is_closing
        self._transport = transport
        self._held = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self.holds_next:
            self.holds_next, self._held = False, data
        else:
            data, self._held = self._held + data, b""
            self._transport.write(data)


class _Connection(HttpToolsProtocol):
    """Adds the limits that uvicorn lacks: on a request's head, and on the time that it takes."""

    _timer: asyncio.TimerHandle | None = None
    _deadline = _timer_at = inf
    _head_bytes = 0
    _untimed = False
    _lost = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.joining = _Joining(transport)
        self.transport = cast(asyncio.Transport, self.joining)
        self.app_state["socket"] = transport.get_extra_info("socket")
        self.app_state["connection"] = self
        self._drop_in(REQUEST_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline = inf
        self._set_timer()
        self._lost = True
        self.app_state.pop("connection", None)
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
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        self._drop_in(IDLE_SECONDS)
        super().on_message_complete()

    @contextmanager
    def untimed(self) -> Iterator[None]:
        """For a stream, which may take any time so long as it never stalls."""
        self._drop_in(None)
        self._untimed = True
        try:
            yield
        finally:
            self._untimed = False
            self._drop_in(None if self._lost else IDLE_SECONDS)

    async def step(self, waiting: Awaitable[Any]) -> Any:
        """Wait on the client, for one piece of a stream."""
        timer = self.loop.call_later(STALL_SECONDS, self.transport.abort)
        try:
            result = await waiting
        finally:
            timer.cancel()
        if self._lost:
            raise BrokenOff
        return result

    def _drop_in(self, seconds: float | None) -> None:
        """A deadline that moves on leaves the timer alone, since most requests move it twice."""
        if self._untimed:
            return
        self._deadline = self.loop.time() + (seconds or inf)
        if self._deadline < self._timer_at:
            self._set_timer()

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_at = at = self._deadline
        self._timer = self.loop.call_at(at, self._look) if at < inf else None

    def _look(self) -> None:
        if self._deadline <= self.loop.time():
            self.transport.abort()
        else:
            self._set_timer()


async def _exchange(
    handler: Handler, max_body: BodyLimit, too_large: Refusal, scope: Any, receive: Any, send: Any
) -> None:
    request, connection = _request(scope), scope["state"]["connection"]
    try:
        if (limit := max_body(request)) is None:
            with connection.untimed():
                response = await handler(replace(request, stream=_stream(connection, receive)))
        else:
            request.body = await _buffered(receive, limit)
            if len(request.body) > limit:
                response = too_large(request, f"A request's body may have at most {limit} bytes.")
            else:
                response = await handler(request)
        if response.relay or response.excerpt:
            await _send_stream(connection, send, response)
        else:
            # A client that reads nothing is dropped as an idle one is.
            connection.joining.holds_next = request.method != "HEAD"
            await send(_start(response, len(response.body)))
            await send({"type": "http.response.body", "body": response.body})
    except BrokenOff:
        pass


async def _send_stream(connection: _Connection, send: Any, response: Response) -> None:
    with connection.untimed(), ExitStack() as stack:
        if relay := response.relay:
            await connection.step(send(_start(response, relay.length)))
            await _send_relay(connection, send, relay)
        elif excerpt := response.excerpt:
            stack.enter_context(excerpt.file)
            await connection.step(send(_start(response, excerpt.length)))
            await _send_excerpt(connection, send, excerpt)
        await connection.step(send({"type": "http.response.body", "body": response.body}))


async def _buffered(receive: Any, limit: int) -> bytes:
    """The body, or enough of it to show that it is over the limit."""
    body, more = bytearray(), True
    while more and len(body) <= limit:
        piece, more = _piece(await receive())
        body += piece
    return bytes(body)


async def _stream(connection: _Connection, receive: Any) -> AsyncIterator[bytes]:
    more = True
    while more:
        piece, more = _piece(await connection.step(receive()))
        yield piece


def _piece(message: Any) -> tuple[bytes, bool]:
    if message["type"] == "http.disconnect":
        raise BrokenOff
    return message["body"], message["more_body"]


async def _send_excerpt(connection: _Connection, send: Any, excerpt: Excerpt) -> None:
    for sent in range(0, excerpt.length, PIECE_BYTES):
        piece = await asyncio.to_thread(excerpt.file.read, min(PIECE_BYTES, excerpt.length - sent))
        await connection.step(
            send({"type": "http.response.body", "body": piece, "more_body": True})
        )


async def _send_relay(connection: _Connection, send: Any, relay: Relay) -> None:
    piece: bytes | None = relay.first
    while piece is not None:
        await connection.step(
            send({"type": "http.response.body", "body": piece, "more_body": True})
        )
        try:
            piece = await anext(relay.rest, None)
        except Exception as error:
            log.error("download broken off", cause=str(error))
            connection.transport.abort()
            await asyncio.sleep(0)  # uvicorn complains unless it has seen the connection end.
            raise BrokenOff from error


def _start(response: Response, length: int) -> dict[str, Any]:
    headers = {
        "date": _date(int(time.time())),
        "content-type": response.content_type,
        "content-length": str(length),
        **response.headers,
    }
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    return {"type": "http.response.start", "status": response.status, "headers": encoded}


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, usegmt=True)


def _request(scope: Any) -> Request:
    """With no body yet."""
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
        client=scope["client"][0] if scope["client"] else "",
        socket=scope["state"]["socket"],
        secure=scope["scheme"] == "https",
    )
