"""Asks the service over its own API, with light imports."""

import socket
import ssl
from collections.abc import Mapping
from http.client import HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from marram.daemon.errors import UserError
from marram.daemon.home import Home
from marram.linux.routes import is_routed_to_marram

CONNECT_SECONDS = 5
BUSY_SECONDS = 20
"""The kernel takes a connection at once, but a service on a loaded host may be slow to speak."""
ACTION_SECONDS = 60


def answers(home: Home) -> bool:
    try:
        request(home, "GET", "/marram/health", {}, None)
    except UserError:
        return False
    return True


def request(
    home: Home, method: str, path: str, headers: Mapping[str, str], payload: bytes | None
) -> bytes:
    target = home.connection()
    silent = UserError(f"Marram does not answer at {target.endpoint}. Run `sudo marram up`.")
    # With the link gone, the packets would take the default route and leave the host.
    if not is_routed_to_marram(target.address):
        raise silent
    name = urlsplit(target.endpoint).netloc
    try:
        context = ssl.create_default_context(cafile=home.ca_certificate)
        connection = HTTPSConnection(name, context=context)
        with socket.create_connection((target.address, 443), timeout=CONNECT_SECONDS) as plain:
            plain.settimeout(BUSY_SECONDS)
            connection.sock = context.wrap_socket(plain, server_hostname=name)
        with connection.sock:
            if payload is not None:
                connection.sock.settimeout(ACTION_SECONDS)
            connection.request(method, path, payload, headers)
            response = connection.getresponse()
            body = response.read()
    except (OSError, HTTPException) as error:
        raise silent from error
    if response.status != 200:
        raise UserError(body.decode(errors="replace"))
    return body
