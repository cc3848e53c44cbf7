"""A kubelet waits for the API server's first answer, and the controllers for its readiness."""

import socket
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from marram.guest.readiness import answers, answers_ok, listens
from tests.support.cloud import server_tls


@pytest.mark.parametrize(("status", "is_ok"), [(200, True), (403, False), (500, False)])
def test_any_status_is_an_answer_and_only_one_is_ok(status, is_ok):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = server_tls().wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            assert answers(server.server_port)
            assert answers_ok("/readyz", server.server_port) == is_ok
        finally:
            server.shutdown()


def test_a_server_that_only_takes_connections_has_not_answered():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        assert listens(port)
        assert not answers(port, seconds=0.05)
