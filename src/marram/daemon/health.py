"""Asks the service over its own API, with light imports."""

import socket
import ssl
from http.client import HTTPException, HTTPSConnection
from urllib.parse import urlsplit

from marram.daemon.errors import UserError
from marram.daemon.home import Home
from marram.linux.routes import is_routed_to_marram


def fetch(home: Home, path: str) -> bytes | None:
    """The body of a successful GET, or None if the service does not answer."""
    try:
        target = home.connection()
    except UserError:
        return None
    # With the link gone, the packets would take the default route and leave the host.
    if not is_routed_to_marram(target.address):
        return None
    name = urlsplit(target.endpoint).netloc
    try:
        context = ssl.create_default_context(cafile=home.ca_certificate)
        connection = HTTPSConnection(name, context=context)
        with socket.create_connection((target.address, 443), timeout=5) as plain:
            connection.sock = context.wrap_socket(plain, server_hostname=name)
        with connection.sock:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.read() if response.status == 200 else None
    except (OSError, HTTPException):
        return None


def answers(home: Home) -> bool:
    return fetch(home, "/marram/health") is not None
