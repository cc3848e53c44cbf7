"""Steady requests to a load balancer, with a tally of what came back."""

import threading
from collections import Counter
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException

PAUSE_SECONDS = 0.01


def fetch(host):
    """The body of a 200, and otherwise None."""
    try:
        with closing(HTTPConnection(host, timeout=5)) as connection:
            connection.request("GET", "/")
            response = connection.getresponse()
            return response.read().decode().strip() if response.status == 200 else None
    except (OSError, HTTPException):
        return None


@contextmanager
def steady_load(host):
    """Counts bodies and failures. One client keeps its connection, and one makes new ones."""
    bodies, failures, stopping = Counter(), [], threading.Event()

    def client(keeps_alive):
        with closing(HTTPConnection(host, timeout=30)) as connection:
            while not stopping.wait(PAUSE_SECONDS):
                try:
                    connection.request("GET", "/")
                    response = connection.getresponse()
                    body = response.read().decode().strip()
                except (OSError, HTTPException) as error:
                    failures.append(repr(error))
                    connection.close()
                    continue
                if response.status == 200:
                    bodies[body] += 1
                else:
                    failures.append(f"{response.status} {body}")
                if not keeps_alive:
                    connection.close()

    clients = [threading.Thread(target=client, args=(each,)) for each in (True, False)]
    for each in clients:
        each.start()
    try:
        yield bodies, failures
    finally:
        stopping.set()
        for each in clients:
            each.join()
