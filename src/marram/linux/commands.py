"""Runs the host's programs. These calls block, so the service makes them from threads."""

import os
import subprocess
from pathlib import Path

TIMEOUT_SECONDS = 120


class CommandFailed(Exception):
    pass


def environment() -> dict[str, str]:
    """A plain one: `sudo` may leave sbin out of PATH, and programs' output is parsed."""
    return {"PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin", "LC_ALL": "C"}


def run(*command: str | Path, input: str = "") -> str:
    result = subprocess.run(
        command,
        input=input,
        capture_output=True,
        text=True,
        env=environment(),
        timeout=TIMEOUT_SECONDS,
    )
    if result.returncode != 0:
        cause = " ".join(result.stderr.split()) or f"exit status {result.returncode}"
        raise CommandFailed(f"{Path(command[0]).name} failed: {cause}")
    return result.stdout
