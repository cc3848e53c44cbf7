"""Runs on an instance, behind load balancers. Every answer says who gave it, and what it saw."""

import asyncio
import base64
import hashlib
import json
import socket
import socketserver
import ssl
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from grpclib.const import Cardinality, Handler
from grpclib.encoding.base import CodecBase
from grpclib.server import Server

HTTP, HTTPS, LINES, GRPC = 8080, 8443, 9000, 50051
PROXY_SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"


def answer(client, **more):
    return json.dumps({"target": socket.gethostname(), "client": client[0], **more}).encode()


class Web(BaseHTTPRequestHandler):
    """`/health/NAME` fails while the file `/run/NAME` exists."""

    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        if self.headers["Upgrade"] == "websocket":
            self.echo_frames()
            return
        if self.path == "/never":
            threading.Event().wait()
        ill = self.path.startswith("/health/") and Path("/run", self.path[8:]).exists()
        headers = {name.lower(): "|".join(self.headers.get_all(name)) for name in self.headers}
        body = answer(self.client_address, path=self.path, headers=headers)
        self.send_response_only(500 if ill else 200)
        self.send_header("Content-Length", str(len(body)))
        if self.path == "/login":
            self.send_header("Set-Cookie", "session=1")
        self.end_headers()
        self.wfile.write(body)

    def echo_frames(self):
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.send_response_only(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", accept)
        self.end_headers()
        self.wfile.flush()
        while (head := self.rfile.read(6))[:1] == b"\x81":
            text = bytes(b ^ head[2 + n % 4] for n, b in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([0x81, len(text)]) + text)
            self.wfile.flush()
        self.close_connection = True


class Lines(socketserver.StreamRequestHandler):
    def handle(self):
        proxied_for = None
        if self.rfile.peek(1).startswith(PROXY_SIGNATURE):
            addresses = self.rfile.read(int.from_bytes(self.rfile.read(16)[14:]))
            proxied_for = addresses and socket.inet_ntoa(addresses[:4])
        for _ in self.rfile:
            self.wfile.write(answer(self.client_address, proxied_for=proxied_for) + b"\n")


class Datagrams(socketserver.BaseRequestHandler):
    def handle(self):
        self.request[1].sendto(answer(self.client_address) + b"\n", self.client_address)


class Bytes(CodecBase):
    __content_subtype__ = "proto"

    def encode(self, message, _):
        return message

    decode = encode


class Echo:
    def __mapping__(self):
        return {"/test.Echo/Say": Handler(self.say, Cardinality.STREAM_STREAM, bytes, bytes)}

    async def say(self, stream):
        async for message in stream:
            await stream.send_message(message)


class Threads(socketserver.ThreadingTCPServer):
    request_queue_size = 128


async def main():
    grpc = Server([Echo()], codec=Bytes())
    await grpc.start("0.0.0.0", GRPC)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("/run/target.pem")
    secure = Threads(("", HTTPS), Web)
    secure.socket = tls.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
    datagrams = socketserver.UDPServer(("", LINES), Datagrams)
    for server in (secure, datagrams, Threads(("", LINES), Lines), Threads(("", HTTP), Web)):
        threading.Thread(target=server.serve_forever, args=[60], daemon=True).start()
    await grpc.wait_closed()


if __name__ == "__main__":
    asyncio.run(main())
