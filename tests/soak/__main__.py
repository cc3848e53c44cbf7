"""Kills the service, control planes and nodes under load. The exit status is 1 if harm is done."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from marram.linux.network import links
from tests.soak.soak import Soak
from tests.support.installation import Installation


def main():
    parser = argparse.ArgumentParser("scripts/soak", description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="chooses the victims and the pauses")
    parser.add_argument("--minutes", type=int, default=30, help="it fails after so many")
    options = parser.parse_args()
    if min(options.kills, options.minutes) < 1:
        parser.error("--kills and --minutes must be at least 1.")
    if os.geteuid() != 0 or links() != {"lo"}:
        sys.exit("The soak changes the network. Run it with `sudo scripts/soak`.")

    def give_up(*_):
        sys.exit(f"The soak did not end within {options.minutes} minutes.")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(options.minutes * 60)
    folder = Path(tempfile.mkdtemp(prefix="marram-soak-", dir="/var/tmp"))
    marram = Installation(folder)
    try:
        Soak(marram, options.seed).run(options.kills)
    finally:
        signal.alarm(0)
        if marram.home.log.exists():
            print(marram.home.log.read_text()[-20_000:], file=sys.stderr)
            marram.marram("down", "--destroy", "--yes")
        shutil.rmtree(folder)


main()
