"""How long `marram --help` takes, beside a Python that does nothing."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.figures import RUNS, Figure

COMMANDS = ([sys.executable, "-c", ""], [Path(sys.executable).with_name("marram"), "--help"])


def help_figures(_, folder):
    # An installed Marram has its bytecode, whatever this shell says. The first run writes it.
    environment = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}

    def milliseconds(command):
        start = time.monotonic()
        subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=True)
        return 1000 * (time.monotonic() - start)

    _, *runs = ([*map(milliseconds, COMMANDS)] for _ in range(1 + RUNS))
    python, marram = map(median, zip(*runs, strict=True))
    yield Figure("milliseconds for Python to start", python)
    yield Figure("milliseconds for marram --help", marram, at_most=200)
