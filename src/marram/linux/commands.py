"""Runs the host's programs. These calls block, so the service makes them from threads."""

import os
import subprocess
from pathlib import Path

TIMEOUT_SECONDS = 120


class CommandFailed(Exception):
    pass


def environment() -> dict[str, str]:
    """A plain one: `sudo` may leave sbin out of PATH, and programs' output is parsed."""
    return {
        "PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin",
        "LC_ALL": "C",
        # A newer `mount` uses system calls that refuse an overlay's folders past 256 bytes.
        "LIBMOUNT_FORCE_MOUNT2": "always",
    }


def run(*command: str | Path, input: str = "") -> str:
    name = Path(command[0]).name
    try:
        result = subprocess.run(
            command,
            input=input,
            capture_output=True,
            text=True,
            env=environment(),
            timeout=TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise CommandFailed(f"{name} did not finish in {TIMEOUT_SECONDS} s") from None
    if result.returncode != 0:
        cause = " ".join(result.stderr.split()) or f"exit status {result.returncode}"
        raise CommandFailed(f"{name} failed: {cause}")
    return result.stdout
