"""A marked block in /etc/hosts, written in place: in a container the file is a bind mount."""

import fcntl
import re
from collections.abc import Mapping
from pathlib import Path

HOSTS = Path("/etc/hosts")


def hosts_lines(addresses: Mapping[str, str]) -> str:
    return "".join(f"{address} {name}\n" for name, address in sorted(addresses.items()))


def write_block(scope: str, addresses: Mapping[str, str], path: Path = HOSTS) -> None:
    """Map each name to its address. With no names, the block goes."""
    with path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        old = file.read()
        new = _block(re.escape(scope)).sub(b"", old)
        if addresses:
            new += b"\n" if new and not new.endswith(b"\n") else b""
            new += f"# BEGIN {scope}\n{hosts_lines(addresses)}# END {scope}\n".encode()
        if new != old:
            # Truncating afterwards means that no reader ever finds the file empty.
            file.seek(0)
            file.write(new)
            file.truncate()


def own_entries(path: Path = HOSTS) -> str:
    """The file with no installation's block."""
    return _block(r"marram-\w+").sub(b"", path.read_bytes()).decode(errors="replace")


def _block(scope: str) -> re.Pattern[bytes]:
    # A start whose end was edited away must not reach over the user's lines to a later block's.
    lines = r"(?:(?!# BEGIN ).*\n)*?"
    return re.compile(rf"^# BEGIN ({scope})\r?\n{lines}# END \1\r?$\n?".encode(), re.M)
