"""Lines for the machine's console, which GetConsoleOutput and `health.issues` show."""

import os
from contextlib import suppress


def say(message: str) -> None:
    # A full disk must not end the thread that keeps a program running.
    with suppress(OSError):
        os.write(1, f"marram: {message}\n".encode(errors="replace"))


def complain(message: str) -> None:
    say(f"error: {message}")
