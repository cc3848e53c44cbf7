"""Prints each figure beside its target. The exit status is 1 if one is missed."""

import os
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.bare import bare_launch
from benchmarks.through_marram import delete_cluster, marram_launch
from marram.images.releases import DEFAULT_MINOR
from tests.support.installation import Installation

RUNS = 5
IDLE_SECONDS = 60
STAGES = ("control plane ready", "two nodes Ready", "a pod resolves a Service")


def main():
    folder = Path(tempfile.mkdtemp(prefix="marram-benchmark-", dir="/var/tmp"))
    marram = Installation(folder)
    try:
        starts = [time_up(marram) for _ in range(RUNS)]
        bare, ours = time_launches(marram, folder)
        memory, cpu = measure_idling(marram)
    finally:
        marram.marram("down", "--destroy", "--yes")
        shutil.rmtree(folder)

    print(f"\nMedians of {RUNS} interleaved runs, on {os.cpu_count()} cores:\n")
    print(f"{'seconds until':28}{'bare':>8}{'Marram':>8}{'ratio':>8}")
    for stage, theirs, mine in zip(STAGES, bare, ours, strict=True):
        print(f"{stage:28}{theirs:8.2f}{mine:8.2f}{mine / theirs:8.2f}")
    figures = (
        ("launch, over the bare launch", ours[-1] / bare[-1], 1.5),
        ("marram up, seconds", median(starts), 2),
        ("idle service, MB resident", memory, 150),
        ("idle service, % of a core", cpu, 1),
    )
    print()
    for name, figure, target in figures:
        print(f"{name:32}{figure:8.2f}   {'within' if figure <= target else 'MISSES'} {target}")
    return any(figure > target for _, figure, target in figures)


def time_up(marram):
    marram.marram("down")
    start = time.monotonic()
    marram.marram("up")
    return time.monotonic() - start


def time_launches(marram, folder):
    bare, ours = [], []
    for number in range(RUNS):
        settle()
        bare.append(bare_launch(folder / "bare", marram.site.cache, DEFAULT_MINOR))
        settle()
        ours.append(marram_launch(marram, f"run-{number}", DEFAULT_MINOR))
        print(
            f"run {number + 1}: bare {bare[-1][-1]:.2f} s, Marram {ours[-1][-1]:.2f} s", flush=True
        )
        if number < RUNS - 1:
            delete_cluster(marram, f"run-{number}")
    return ([median(stage) for stage in zip(*runs, strict=True)] for runs in (bare, ours))


def measure_idling(marram):
    """With the last run's cluster up. The CPU time includes that of the programs it runs."""
    process = Path("/proc", str(marram.status()["pid"]))

    def cpu_seconds():
        ticks = (process / "stat").read_text().rpartition(")")[2].split()[11:15]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    settle()
    before = cpu_seconds()
    time.sleep(IDLE_SECONDS)
    resident_kib = int(re.search(r"VmRSS:\s+(\d+)", (process / "status").read_text())[1])
    return resident_kib * 1024 / 1e6, 100 * (cpu_seconds() - before) / IDLE_SECONDS


def settle():
    """So that no run pays for the last one's writes and teardown."""
    os.sync()
    time.sleep(2)


if __name__ == "__main__":
    sys.exit(main())
