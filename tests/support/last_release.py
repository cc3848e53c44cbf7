"""The last release's source, from git. Run as a program, this adds its node image to the cache."""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.installation import CLONE

RELEASE = "51d29b3"
"""The last commit whose store has format 1."""


def release_environment(folder):
    """What makes `marram` that release."""
    archive = subprocess.check_output(["git", "-C", CLONE, "archive", RELEASE, "src"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return {"PYTHONPATH": str(Path(folder, "src"))}


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        marram = Path(sys.executable).with_name("marram")
        subprocess.run([marram, "setup"], env=os.environ | release_environment(scratch), check=True)
