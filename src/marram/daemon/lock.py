"""One process at a time changes the host for an installation. The kernel frees it on any exit."""

import fcntl
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from marram.daemon.errors import UserError
from marram.daemon.home import Home

FLOCK = struct.Struct("hhqqi4x")


@contextmanager
def holding(home: Home) -> Iterator[None]:
    for folder in reversed((home.root, *home.root.parents)):
        if not folder.exists():
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)
    # Root's alone, or any user could hold a read lock and keep the service from starting.
    with os.fdopen(os.open(home.lock, os.O_RDWR | os.O_CREAT, 0o600), "w") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            raise UserError(f"Process {holder(home)} already runs {home.root}.") from None
        yield


def holder(home: Home) -> int | None:
    """Its pid, from the kernel and so never stale. The holder itself must not ask."""
    if not home.lock.exists():
        return None
    with home.lock.open() as file:
        answer = fcntl.fcntl(file, fcntl.F_GETLK, FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    state, *_, pid = FLOCK.unpack(answer)
    return None if state == fcntl.F_UNLCK else int(pid)
