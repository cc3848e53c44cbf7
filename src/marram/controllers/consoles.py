"""Finds the cause of a failure in what a machine or a control plane printed."""

from marram.blobs.folder import Blobs
from marram.cloud.files.consoles import console_tail

TAIL_BYTES = 64 * 1024
LINE_LENGTH = 400
ERROR_PREFIX = "marram: error: "


def last_lines(blobs: Blobs, name: str, count: int, prefix: str = "") -> list[str]:
    """The last lines that start with `prefix`, without it."""
    return lines_in(console_tail(blobs, name, TAIL_BYTES), prefix)[-count:]


def lines_in(printed: bytes, prefix: str) -> list[str]:
    lines = printed.decode(errors="replace").splitlines()
    found = [line.removeprefix(prefix).strip() for line in lines if line.startswith(prefix)]
    return [line[:LINE_LENGTH] for line in found if line]
