"""A web proxy in the played internet. It wants a password, and reaches only that internet."""

import base64
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

from tests.support.internet import ADDRESS, REGISTRY, SITE

LOGIN = base64.b64encode(b"site:p@ss")


@contextmanager
def proxy(internet):
    """Has its `url`, and the `hosts` that it was asked for."""
    hosts = []

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                _serve(self.request, hosts)

    with internet.namespace.entered():
        server = socketserver.ThreadingTCPServer((ADDRESS, 0), Handler)
    server.daemon_threads = True
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://site:p%40ss@{ADDRESS}:{server.server_address[1]}"
        try:
            yield SimpleNamespace(url=url, hosts=hosts)
        finally:
            server.shutdown()


def _serve(client, hosts):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (byte := client.recv(1)):
            return
        head += byte
    method, target, _ = head.decode().split(" ", 2)
    is_tunnel = method == "CONNECT"
    host = urlsplit(f"//{target}" if is_tunnel else target).hostname
    hosts.append(host)
    if LOGIN not in head or host not in (REGISTRY, SITE):
        client.sendall(b"HTTP/1.0 403 Forbidden\r\n\r\n")
        return
    with socket.create_connection((ADDRESS, 443 if is_tunnel else 80)) as origin:
        if is_tunnel:
            client.sendall(b"HTTP/1.0 200 Connected\r\n\r\n")
        else:
            origin.sendall(head.replace(f"http://{host}".encode(), b"", 1))
        other = {client: origin, origin: client}
        while True:
            (source, *_), _, _ = select.select(other, [], [])
            if not (data := source.recv(65536)):
                return
            other[source].sendall(data)
