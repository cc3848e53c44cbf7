"""The service's log, on standard output."""

import os
from contextlib import suppress

import structlog


class Output:
    """A line that meets a full disk is dropped, and fails nothing."""

    def write(self, line: str) -> None:
        with suppress(OSError):
            os.write(1, f"{line}\n".encode(errors="backslashreplace"))

    debug = info = warning = error = exception = critical = write


def configure_log() -> None:
    structlog.configure(
        processors=[
            structlog.processors.TimeStamper("iso"),
            structlog.processors.add_log_level,
            structlog.dev.ConsoleRenderer(
                colors=False, exception_formatter=structlog.dev.plain_traceback
            ),
        ],
        logger_factory=Output,
    )
