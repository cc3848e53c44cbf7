"""One health check of one target."""

import asyncio
import re
import ssl
from contextlib import closing
from functools import cache
from urllib.parse import quote

from marram.linux.balancing import Check, Health, Server

USER_AGENT = "ELB-HealthChecker/2.0"
LOCAL_PROXY_HEADER = b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0"
"""Proxy protocol 2's way to say that a connection is the proxy's own."""
EMPTY_GRPC_MESSAGE = bytes(5)
URL_CHARACTERS = "%/:=&?~+!$,;'@()*[]"

HEALTHY = Health(state="healthy", reason=None, description=None)

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def probe(server: Server, check: Check) -> Health:
    try:
        async with asyncio.timeout(check["timeout"]):
            status = await _ask(server["address"], check["port"] or server["port"], check)
    except TimeoutError:
        if check["kind"] == "TCP":
            return _unhealthy("FailedHealthChecks", "Health checks failed")
        return _unhealthy("Timeout", "Request timed out")
    # Whatever a target sends, it is the target that has failed.
    except Exception:
        return _unhealthy("FailedHealthChecks", "Health checks failed")
    if status is None or any(low <= status <= high for low, high in check["statuses"]):
        return HEALTHY
    return _unhealthy("ResponseCodeMismatch", f"Health checks failed with these codes: [{status}]")


def _unhealthy(reason: str, description: str) -> Health:
    return Health(state="unhealthy", reason=f"Target.{reason}", description=description)


async def _ask(address: str, port: int, check: Check) -> int | None:
    """The status of the answer, or None where a connection is enough."""
    streams = _, writer = await asyncio.open_connection(address, port)
    with closing(writer):
        if check["proxy_protocol"]:
            writer.write(LOCAL_PROXY_HEADER)
        if check["kind"] == "TCP":
            return None
        if check["tls"]:
            await writer.start_tls(_tls("http/1.1" if check["kind"] == "HTTP1" else "h2"))
        host = address if port == (443 if check["tls"] else 80) else f"{address}:{port}"
        ask = _ask_http1 if check["kind"] == "HTTP1" else _ask_http2
        return await ask(streams, host, quote(check["path"], URL_CHARACTERS), check)


async def _ask_http1(streams: Streams, host: str, path: str, _: Check) -> int:
    reader, writer = streams
    headers = f"Host: {host}\r\nConnection: close\r\nUser-Agent: {USER_AGENT}\r\n"
    writer.write(f"GET {path} HTTP/1.1\r\n{headers}\r\n".encode())
    while found := re.match(rb"HTTP/1\.[01] (\d{3})", await reader.readline()):
        while (await reader.readline()).strip():
            continue
        if (status := int(found[1])) >= 200:
            return status
    raise ValueError("The answer is not HTTP.")


async def _ask_http2(streams: Streams, host: str, path: str, check: Check) -> int:
    # Few load balancers need it, and the others start sooner without.
    from h2 import connection, events

    reader, writer = streams
    grpc = check["kind"] == "GRPC"
    headers = {
        ":method": "POST" if grpc else "GET",
        ":scheme": "https" if check["tls"] else "http",
        ":authority": host,
        ":path": path,
        "user-agent": USER_AGENT,
    } | ({"content-type": "application/grpc", "te": "trailers"} if grpc else {})
    http2 = connection.H2Connection()
    http2.initiate_connection()
    http2.send_headers(1, list(headers.items()), end_stream=not grpc)
    if grpc:
        http2.send_data(1, EMPTY_GRPC_MESSAGE, end_stream=True)
    writer.write(http2.data_to_send())
    while received := await reader.read(65536):
        for event in http2.receive_data(received):
            if isinstance(event, events.ResponseReceived | events.TrailersReceived):
                if status := dict(event.headers).get(b"grpc-status" if grpc else b":status"):
                    return int(status)
            elif isinstance(event, events.StreamEnded | events.StreamReset):
                raise ValueError("The answer has no status.")
        writer.write(http2.data_to_send())
    raise ValueError("The target closed the connection.")


@cache
def _tls(protocol: str) -> ssl.SSLContext:
    """As on AWS, a target's certificate is not verified."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols([protocol])
    return context
