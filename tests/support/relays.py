"""A web proxy and a registry mirror in the played internet. They reach nothing beyond it."""

import base64
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile
from types import SimpleNamespace
from urllib.parse import urlsplit

from tests.support.internet import ADDRESS, REGISTRY, SITE

LOGIN = base64.b64encode(rb"CORP\site:5%p@ss")


@contextmanager
def proxy(internet):
    """It wants a password. Has its `url`, and the `hosts` that it was asked for."""
    hosts = []
    with _serving(internet, partial(_proxy, hosts)) as address:
        yield SimpleNamespace(url=rf"http://CORP\site:5%p@ss@{address}", hosts=hosts)


@contextmanager
def mirror(internet):
    """It has Docker Hub's image under any name. Has its `url`, and the `paths` asked for."""
    paths = []
    with _serving(internet, partial(_mirror, paths)) as address:
        yield SimpleNamespace(url=f"http://{address}", paths=paths)


def _proxy(hosts, client, method, target, headers):
    url = urlsplit(f"//{target}" if method == "CONNECT" else target)
    hosts.append(url.hostname)
    if LOGIN not in headers or url.hostname not in (REGISTRY, SITE) or method != "CONNECT":
        client.sendall(b"HTTP/1.0 403 Forbidden\r\n\r\n")
    else:
        client.sendall(b"HTTP/1.0 200 Connected\r\n\r\n")
        _relay(client, 443, b"")


def _mirror(paths, client, method, target, headers):
    paths.append(target)
    _relay(client, 80, f"{method} {urlsplit(target).path} HTTP/1.0\r\n\r\n".encode())


@contextmanager
def _serving(internet, answer):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with suppress(OSError, ValueError):
                method, target, _ = self.rfile.readline().decode().split()
                headers = b"".join(takewhile(bytes.strip, self.rfile))
                answer(self.request, method, target, headers)

    with internet.namespace.entered():
        server = socketserver.ThreadingTCPServer((ADDRESS, 0), Handler)
    server.daemon_threads = True
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"{ADDRESS}:{server.server_address[1]}"
        finally:
            server.shutdown()


def _relay(client, port, opening):
    with socket.create_connection((ADDRESS, port)) as origin:
        origin.sendall(opening)
        other = {client: origin, origin: client}
        while True:
            (source, *_), _, _ = select.select(other, [], [])
            if not (data := source.recv(65536)):
                return
            other[source].sendall(data)
