"""Starts the service, detached."""

import os
import subprocess
import sys

from marram.daemon.errors import UserError
from marram.daemon.lock import holding
from marram.daemon.settings import Settings

READY = "ready"
MAX_LOG_BYTES = 16 * 1024 * 1024


def launch(settings: Settings) -> None:
    """Returns once the service listens."""
    home = settings.home
    with holding(home):
        if home.log.exists() and home.log.stat().st_size > MAX_LOG_BYTES:
            home.log.replace(home.log.with_suffix(".log.1"))
    reading, writing = os.pipe()
    with home.log.open("ab") as log:
        subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "marram.daemon", str(writing)],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[writing],
            cwd="/",
            env=os.environ | {"MARRAM_HOME": str(home.root), "MARRAM_CACHE": str(settings.cache)},
            start_new_session=True,
        )
    os.close(writing)
    with os.fdopen(reading) as service:
        news = service.read()
    if news != READY:
        raise UserError(news or f"The service stopped as it started. The cause is in {home.log}.")
