"""Reaches a file system that is mounted in another process's mount namespace."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_ESCAPE = re.compile(rb"\\([0-7]{3})")
_THAW = 0xC0045878


@contextmanager
def mounted_folder(pid: int, device_number: int) -> Iterator[int | None]:
    """A descriptor of some folder of the file system on that device, if the process has one."""
    folder = _open_mounted(pid, device_number)
    try:
        yield folder
    finally:
        if folder is not None:
            os.close(folder)


def thaw(pid: int, device_number: int) -> None:
    with mounted_folder(pid, device_number) as folder:
        if folder is not None:
            fcntl.ioctl(folder, _THAW)


def _open_mounted(pid: int, device_number: int) -> int | None:
    wanted = f"{os.major(device_number)}:{os.minor(device_number)}".encode()
    for line in Path(f"/proc/{pid}/mountinfo").read_bytes().split(b"\n")[:-1]:
        _, _, device, _, escaped, *_ = line.split(b" ")
        if device != wanted:
            continue
        place = _ESCAPE.sub(lambda match: bytes([int(match[1], 8)]), escaped)
        try:
            folder = os.open(b"/proc/%d/root%s" % (pid, place), os.O_DIRECTORY)
        except OSError:
            continue
        # Another mount may cover it, and a link on the way could lead to the host's own files.
        if os.fstat(folder).st_dev == device_number:
            return folder
        os.close(folder)
    return None
