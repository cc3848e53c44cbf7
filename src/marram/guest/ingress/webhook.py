"""Serves the admission webhook, with a certificate that each pod makes and publishes itself."""

import asyncio
import base64
import json
import socket
import ssl
import subprocess
from collections.abc import Callable
from functools import partial
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from tempfile import gettempdir
from threading import Thread
from typing import Any

import structlog

from marram.kube.objects import Object

CONFIGURATION = "marram-load-balancer-webhook"
HOST = f"{CONFIGURATION}.kube-system.svc"
PORT = 9443
"""As upstream's, so that the same security group rules let the control plane in."""
MOST_BODY_BYTES = 8 << 20

log = structlog.get_logger()


class Webhook:
    def __init__(self) -> None:
        key, certificate = Path(gettempdir(), "webhook.key"), Path(gettempdir(), "webhook.crt")
        request = ["/usr/bin/openssl", "req", "-x509", "-config", "/dev/null", "-days", "3650"]
        request += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
        request += ["-subj", f"/CN={CONFIGURATION}", "-addext", f"subjectAltName=DNS:{HOST}"]
        files = ["-keyout", str(key), "-out", str(certificate)]
        subprocess.run([*request, *files], check=True, capture_output=True)
        self._bundle = base64.b64encode(certificate.read_bytes()).decode()
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(certificate, key)

    def distrusting(self, configuration: Object) -> list[Object]:
        """The webhooks that do not trust this pod yet, as a strategic patch would mend them."""
        return [
            {"name": hook["name"], "clientConfig": {"caBundle": self._bundle}}
            for hook in configuration.get("webhooks", ())
            if hook["clientConfig"].get("caBundle") != self._bundle
        ]

    def serve(self, patch_for: Callable[[Object], list[Object]]) -> None:
        """`patch_for` gets each admission request, on the event loop."""
        loop = asyncio.get_running_loop()

        async def on_loop(request: Object) -> list[Object]:
            return patch_for(request)

        def decide(request: Object) -> list[Object]:
            return asyncio.run_coroutine_threadsafe(on_loop(request), loop).result()

        server = _Server(("", PORT), partial(_Handler, decide))
        # Each handshake is in its connection's own thread, so a silent client holds up no other.
        server.socket = self._tls.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
        Thread(target=server.serve_forever, args=[None], daemon=True).start()


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 256

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            super().finish_request(request, client_address)
        except OSError as error:
            log.debug("lost a webhook connection", client=client_address[0], cause=str(error))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = 120

    def __init__(self, decide: Callable[[Object], list[Object]], *connection: Any) -> None:
        self._decide = decide
        super().__init__(*connection)

    def do_POST(self) -> None:
        try:
            if not 0 < (size := int(self.headers["Content-Length"])) <= MOST_BODY_BYTES:
                raise ValueError(size)
            request = json.loads(self.rfile.read(size))["request"]
            response = {"uid": request["uid"], "allowed": True}
            patch = self._decide(request)
        except (ValueError, LookupError, TypeError):
            self.send_error(400, "This takes an AdmissionReview of a Pod or a Service.")
            return
        if patch:
            encoded = base64.b64encode(json.dumps(patch).encode()).decode()
            response |= {"patchType": "JSONPatch", "patch": encoded}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        body = json.dumps(review | {"response": response}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The API server's audit log has the requests."""
