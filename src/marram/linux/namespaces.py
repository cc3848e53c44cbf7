"""Network namespaces that outlive the service, each held by a bind mount on a file."""

import ctypes
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from marram.linux.network import ip

CLONE_NEWNET = 0x40000000
MS_BIND = 0x1000
MNT_DETACH = 2
OWN = Path("/proc/thread-self/ns/net")

libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Namespace:
    path: Path

    def exists(self) -> bool:
        """A reboot leaves the file, but not the mount."""
        return self.path.exists() and self.path.stat().st_dev == OWN.stat().st_dev

    def create(self) -> None:
        """A new one, with only loopback, in place of any that there was."""
        self.delete()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        with _returning():
            _check(libc.unshare(CLONE_NEWNET), "create a network namespace")
            ip("link set lo up")
            flags = ctypes.c_ulong(MS_BIND)
            _check(libc.mount(bytes(OWN), bytes(self.path), None, flags, None), "mount a namespace")

    def delete(self) -> None:
        if self.exists():
            _check(libc.umount2(bytes(self.path), MNT_DETACH), "unmount a namespace")
        self.path.unlink(missing_ok=True)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Moves this thread, and so the sockets and programs that it makes. Never await inside."""
        with _returning(), self.path.open() as namespace:
            _check(libc.setns(namespace.fileno(), CLONE_NEWNET), f"enter {self.path}")
            yield

    @contextmanager
    def reference(self) -> Iterator[str]:
        """What `ip` takes after `netns`. Its batches could not quote every path."""
        with self.path.open() as namespace:
            yield f"/proc/{os.getpid()}/fd/{namespace.fileno()}"

    def listen(self, address: str, port: int) -> socket.socket:
        with self.entered():
            return socket.create_server((address, port), backlog=1024)


@contextmanager
def _returning() -> Iterator[None]:
    with OWN.open() as origin:
        try:
            yield
        finally:
            _check(libc.setns(origin.fileno(), CLONE_NEWNET), "leave a network namespace")


def _check(result: int, goal: str) -> None:
    if result != 0:
        code = ctypes.get_errno()
        raise OSError(code, f"Cannot {goal}: {os.strerror(code)}")
