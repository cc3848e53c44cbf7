import asyncio
import io
import socket
from contextlib import closing

import pytest

from marram.web import http


@pytest.fixture
async def connection():
    async def echo(request):
        seen = (request.method, request.path, request.query, request.headers.get("a"))
        peer = request.socket.getpeername()[0]
        return http.Response(200, repr((*seen, request.body, request.client, peer)).encode())

    async def connect():
        reader, writer = await asyncio.open_connection(*address)
        writers.append(writer)
        return reader, writer, listener

    sock = socket.create_server(("127.0.0.1", 0))
    address, writers = sock.getsockname(), []
    with closing(await http.listen(sock, echo, max_body=lambda head: 10)) as listener:
        yield connect
    for writer in writers:
        writer.close()


async def test_a_handler_sees_the_request_as_it_was_sent(connection):
    reader, writer, _ = await connection()
    writer.write(b"PUT /a%2Fb?c=%20 HTTP/1.0\r\nA: 1\r\na: 2\r\nContent-Length: 2\r\n\r\nhi")
    expected = b"('PUT', '/a%2Fb', 'c=%20', '1,2', b'hi', '127.0.0.1', '127.0.0.1')"
    assert (await reader.read()).endswith(expected)


async def test_requests_sent_together_are_each_answered_whole(connection):
    reader, writer, _ = await connection()
    writer.write(b"HEAD /a HTTP/1.1\r\n\r\nGET /b HTTP/1.1\r\n\r\nHEAD /c HTTP/1.0\r\n\r\n")
    first, second, body_and_third, rest = (await reader.read()).split(b"\r\n\r\n")
    assert first.startswith(b"HTTP/1.1 200")
    assert second.startswith(b"HTTP/1.1 200")
    assert body_and_third.startswith(b"('GET', '/b',")
    assert b")HTTP/1.1 200" in body_and_third
    assert rest == b""


async def test_a_large_body_is_refused_before_it_ends(connection):
    reader, writer, _ = await connection()
    writer.write(b"POST / HTTP/1.1\r\nContent-Length: 1000000000\r\n\r\n" + b"x" * 11)
    assert b" 413 " in await reader.readline()


async def test_an_endless_head_is_refused(connection):
    reader, writer, _ = await connection()
    writer.write(b"GET / HTTP/1.1\r\nA: " + b"x" * http.MAX_HEAD_BYTES)
    assert b" 400 " in await reader.readline()


@pytest.mark.parametrize("sent", [b"", b"GET / HT", b"PUT / HTTP/1.1\r\nContent-Length: 2\r\n\r\n"])
async def test_a_client_that_stalls_is_dropped(connection, monkeypatch, sent):
    monkeypatch.setattr(http, "REQUEST_SECONDS", 0.05)
    reader, writer, _ = await connection()
    writer.write(sent)
    assert await reader.read() == b""


async def test_a_connection_outlasts_its_first_deadline_and_is_dropped_when_idle(
    connection, monkeypatch
):
    reader, writer, _ = await connection()
    monkeypatch.setattr(http, "REQUEST_SECONDS", 0.05)
    for idle_seconds in (60, 0.05):
        monkeypatch.setattr(http, "IDLE_SECONDS", idle_seconds)
        writer.write(b"GET / HTTP/1.1\r\n\r\n")
        assert (await reader.readuntil(b")")).startswith(b"HTTP/1.1 200")
        await asyncio.sleep(0.1)
    assert await reader.read() == b""


async def test_closing_drops_connections_and_takes_no_more(connection):
    reader, writer, listener = await connection()
    writer.write(b"GET / HTTP/1.1\r\n\r\n")
    await reader.readuntil(b"')")
    listener.close()
    assert await reader.read() == b""
    with pytest.raises(ConnectionRefusedError):
        await connection()


@pytest.mark.parametrize("pieces", [1, 3])
async def test_a_download_that_stalls_is_dropped_even_in_its_last_piece(monkeypatch, pieces):
    monkeypatch.setattr(http, "STALL_SECONDS", 0.05)
    closed = asyncio.Event()

    class File(io.BytesIO):
        def close(self):
            closed.set()

    async def download(request):
        size = pieces * http.PIECE_BYTES
        return http.Response(200, excerpt=http.Excerpt(File(bytes(size)), size))

    sock = socket.create_server(("127.0.0.1", 0))
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    with closing(await http.listen(sock, download)), socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.connect(sock.getsockname())
        client.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert await asyncio.wait_for(closed.wait(), 60)


async def test_an_upload_that_stalls_is_dropped(monkeypatch):
    monkeypatch.setattr(http, "STALL_SECONDS", 0.05)

    async def upload(request):
        return http.Response(200, b"".join([piece async for piece in request.pieces()]))

    sock = socket.create_server(("127.0.0.1", 0))
    with closing(await http.listen(sock, upload, max_body=lambda head: None)):
        reader, writer = await asyncio.open_connection(*sock.getsockname())
        writer.write(b"PUT / HTTP/1.1\r\nContent-Length: 2\r\n\r\nx")
        assert await reader.read() == b""
        writer.close()
