"""The metrics-server add-on's program. Its argument is its port.

It answers only the API server's front proxy, which has already authorized the caller.
"""

import json
import os
import socket
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from http.client import HTTPException, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from signal import SIGTERM, signal
from threading import Thread
from typing import Any

from marram.guest.metrics_api import Failure, answer
from marram.guest.metrics_usage import UNKNOWN, NodeUsage, Object, read_summary

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
IDENTITY = "/tmp/identity.pem"
AUTHENTICATION = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"
SCRAPE_SECONDS = 15
EAGER_SCRAPE_SECONDS = 2
PATIENCE_SECONDS = 10
IDLE_SECONDS = 120
SCRAPES_AT_ONCE = 16


@cache
def _cluster_tls() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(ACCOUNT / "ca.crt")
    return context


def get(path: str) -> Object:
    host, token = os.environ["KUBERNETES_SERVICE_HOST"], (ACCOUNT / "token").read_text()
    connection = HTTPSConnection(host, timeout=PATIENCE_SECONDS, context=_cluster_tls())
    try:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        body: Object = json.load(response)
    except (OSError, HTTPException, ValueError) as error:
        raise Failure(503, f"GET {path} failed: {error}") from None
    finally:
        connection.close()
    if response.status != 200:
        raise Failure(response.status if response.status in (400, 404) else 503, body["message"])
    return body


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, port: int) -> None:
        self.usage: dict[str, NodeUsage] = {}
        self.ready = False
        self.trust_front_proxy()
        super().__init__(("", port), Handler)

    def server_bind(self) -> None:
        # HTTPServer's own looks the host's name up.
        self.socket.bind(self.server_address)

    def trust_front_proxy(self) -> None:
        """Its authority is another each time that the control plane starts."""
        settings = get(AUTHENTICATION)["data"]
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(IDENTITY)
        tls.load_verify_locations(cadata=settings["requestheader-client-ca-file"])
        # The kubelet's probe has no certificate.
        tls.verify_mode = ssl.CERT_OPTIONAL
        self.tls, self.proxy_names = tls, json.loads(settings["requestheader-allowed-names"])

    def scrape(self) -> None:
        names = [n["metadata"]["name"] for n in get("/api/v1/nodes?resourceVersion=0")["items"]]
        with ThreadPoolExecutor(SCRAPES_AT_ONCE) as pool:
            self.usage = dict(zip(names, pool.map(self._scrape_node, names), strict=True))
        self.ready = self.ready or any(each.of_node() for each in self.usage.values())

    def _scrape_node(self, name: str) -> NodeUsage:
        try:
            summary = get(f"/api/v1/nodes/{name}/proxy/stats/summary?only_cpu_and_memory=true")
        except Failure as failure:
            print(f"Node {name}: {failure}", flush=True)
            return UNKNOWN
        return read_summary(summary, self.usage.get(name, UNKNOWN))

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.settimeout(IDLE_SECONDS)
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            with self.tls.wrap_socket(request, server_side=True) as secured:
                super().finish_request(secured, client_address)
        except OSError as error:
            print(f"{client_address[0]}: {error}", flush=True)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Server

    def do_GET(self) -> None:
        try:
            code, document = 200, self._answer()
        except Failure as failure:
            code, document = failure.code, failure.status
        body = json.dumps(document).encode()
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _answer(self) -> Object:
        if self.path == "/readyz":
            if not self.server.ready:
                raise Failure(503, "No node has been measured yet.")
            return {}
        subject = (self.connection.getpeercert() or {}).get("subject", ())
        names = [value for part in subject for key, value in part if key == "commonName"]
        if not any(name in self.server.proxy_names for name in names):
            raise Failure(401, "Only the API server may ask. Use its /apis/metrics.k8s.io.")
        return answer(self.path, self.server.usage, get)

    def log_message(self, format: str, *args: Any) -> None:
        """The API server's audit log has the requests."""


def main() -> None:
    signal(SIGTERM, lambda *_: os._exit(0))
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", "-"]
    request = ["/usr/bin/openssl", "req", "-x509", "-config", "/dev/null", "-days", "3650", *key]
    Path(IDENTITY).write_bytes(subprocess.check_output([*request, "-subj", "/CN=metrics-server"]))
    server = Server(int(sys.argv[1]))
    Thread(target=server.serve_forever, args=[None], daemon=True).start()
    while True:
        try:
            server.trust_front_proxy()
            server.scrape()
        except Failure as failure:
            print(failure, flush=True)
        time.sleep(SCRAPE_SECONDS if server.ready else EAGER_SCRAPE_SECONDS)


if __name__ == "__main__":
    main()
