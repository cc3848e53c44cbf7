"""Passes a request to the emulator of a service that Marram lacks, and its answer back."""

import asyncio
import re
from functools import cache

import httpx

from marram.web.http import Request, Response
from marram.wire.errors import AwsError

MAX_ANSWER_BYTES = 64 * 1024 * 1024
ANSWER_SECONDS = 60
BUCKET_HOST = re.compile(r"([a-z0-9.-]{3,63})\.s3(\.[a-z0-9-]+)?\.amazonaws\.com(:443)?")
PER_CONNECTION = {
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
}


async def forward(request: Request, service: str, url: str) -> Response:
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            answer = await _transport().handle_async_request(_outgoing(request, url))
            try:
                return await _incoming(answer, request.method)
            finally:
                await answer.aclose()
    except TimeoutError:
        cause = f"it took over {ANSWER_SECONDS} seconds"
    except (httpx.TransportError, httpx.InvalidURL, _TooLarge) as error:
        cause = str(error) or type(error).__name__
    message = f"Marram forwards {service} to the emulator at {url}, which failed: {cause}."
    raise AwsError("BadGateway", message, 502)


class _TooLarge(Exception):
    pass


def _outgoing(request: Request, url: str) -> httpx.Request:
    # Every emulator finds a bucket in the path, but each has its own rules for host names.
    bucket = BUCKET_HOST.fullmatch(request.headers.get("host", ""))
    target = request.path
    if bucket:
        target = f"/{bucket[1]}{'' if target == '/' else target}"
    if request.query:
        target += f"?{request.query}"
    headers = [
        (name.encode(), value.encode())
        for name, value in request.headers.items()
        if name not in PER_CONNECTION
    ]
    # As part of the URL, a key such as `a/../b` would be normalised.
    extensions = {"target": target.encode()}
    return httpx.Request(
        request.method, url, headers=headers, content=request.body, extensions=extensions
    )


async def _incoming(answer: httpx.Response, method: str) -> Response:
    body = bytearray()
    async for part in answer.aiter_raw():
        body += part
        if len(body) > MAX_ANSWER_BYTES:
            raise _TooLarge(f"its answer is over the limit of {MAX_ANSWER_BYTES} bytes")
    dropped = PER_CONNECTION - {"content-length"} if method == "HEAD" else PER_CONNECTION
    headers = {name: value for name, value in answer.headers.items() if name not in dropped}
    return Response(answer.status_code, bytes(body), "application/octet-stream", headers)


@cache
def _transport() -> httpx.AsyncHTTPTransport:
    """It keeps no connection, so nothing needs closing."""
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    return httpx.AsyncHTTPTransport(limits=limits)
