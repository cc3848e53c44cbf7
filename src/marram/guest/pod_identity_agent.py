"""The Pod Identity agent: the SDKs' container credentials endpoint, on a link-local address."""

import json
import os
import signal
import subprocess
import sys
from functools import partial
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from marram.guest.console import complain, say
from marram.guest.metadata import Refused
from marram.guest.pod_identity_address import ADDRESS, CREDENTIALS_PATH, HEALTH_PATH, PORT
from marram.guest.pod_identity_credentials import EksAuth, Grants, Unavailable


class Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 256


class Handler(BaseHTTPRequestHandler):
    timeout = 10

    def __init__(self, grants: Grants, *connection: Any) -> None:
        self._grants = grants
        super().__init__(*connection)

    def do_GET(self) -> None:
        if self.path == HEALTH_PATH:
            self._answer(200, {})
        elif self.path != CREDENTIALS_PATH:
            self._refuse(404, "NotFound", f"Credentials are at {CREDENTIALS_PATH}.")
        elif token := self.headers.get("Authorization", "").strip():
            self._give_credentials(token)
        else:
            self._refuse(400, "InvalidRequest", "The Authorization header must hold a pod's token.")

    def log_message(self, format: str, *args: Any) -> None:
        """Only refusals are logged."""

    def _give_credentials(self, token: str) -> None:
        try:
            self._answer(200, self._grants.for_token(token).document)
        except Refused as refusal:
            self._refuse(refusal.status, "AccessDenied", str(refusal))
        except Unavailable as error:
            self._refuse(503, "ServiceUnavailable", str(error))

    def _refuse(self, status: int, code: str, message: str) -> None:
        complain(f"refused {self.client_address[0]}: {message}")
        self._answer(status, {"code": code, "message": message})

    def _answer(self, status: int, document: dict[str, str]) -> None:
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    # The first process of a container ignores the signals that it does not handle.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    settings = os.environ
    auth = EksAuth(settings["CLUSTER_NAME"], settings["AWS_REGION"], settings["AWS_CA_CERTIFICATE"])
    address = ["address", "replace", f"{ADDRESS}/32", "dev", "lo", "scope", "host"]
    subprocess.run(["/usr/bin/ip", *address], check=True)
    with Server((ADDRESS, PORT), partial(Handler, Grants(auth.exchange))) as server:
        say(f"serving credentials at {ADDRESS}")
        while True:
            # Unlike `serve_forever`, this does not wake while nothing is asked.
            server.handle_request()


if __name__ == "__main__":
    main()
