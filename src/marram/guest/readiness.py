"""Whether a program that is starting can be called yet."""

import socket

LOOPBACK = "127.0.0.1"


def listens(port: int, host: str = LOOPBACK) -> bool:
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((host, port)) == 0


def answers_ok(path: str, port: int, host: str = LOOPBACK, seconds: float = 5) -> bool:
    return _status(path, port, host, seconds) == 200


def answers(port: int, host: str = LOOPBACK, seconds: float = 5) -> bool:
    """Even with a refusal."""
    return _status("/livez", port, host, seconds) is not None


def _status(path: str, port: int, host: str, seconds: float) -> int | None:
    # Slow to import, and an init should have started its first program by then.
    import ssl
    from http.client import HTTPException, HTTPSConnection

    # Nothing secret is sent, and an impostor could only end a wait early.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    connection = HTTPSConnection(host, port, timeout=seconds, context=context)
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    except (OSError, HTTPException):
        return None
    finally:
        connection.close()
