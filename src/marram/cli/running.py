"""The checks that come before a command uses the service, or changes the host."""

import os
import time

from marram.daemon.errors import UserError
from marram.daemon.health import answers
from marram.daemon.home import Connection, Home
from marram.linux.hosts_file import HOSTS

NAME_SECONDS = 30


def require_root(act: str = "change the host") -> None:
    if os.geteuid() != 0:
        raise UserError(f"Only root can {act}. Run this command with sudo.")


def require_service(home: Home) -> Connection:
    connection = home.connection()
    if not answers(home):
        raise UserError(f"Marram does not answer at {connection.endpoint}. Run `sudo marram up`.")
    return connection


def await_name(name: str, *, listed: bool) -> None:
    """The service changes /etc/hosts a moment after it answers."""
    deadline = time.monotonic() + NAME_SECONDS
    while (name.encode() in HOSTS.read_bytes()) != listed:
        if time.monotonic() > deadline:
            raise UserError(f"The service has not updated {HOSTS}. See `marram status`.")
        time.sleep(0.02)
