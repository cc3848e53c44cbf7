"""A cluster's launch beside the bare one, and the service's own start and idling."""

import os
import re
import time
from pathlib import Path
from statistics import median

from benchmarks.bare import bare_launch
from benchmarks.figures import RUNS, Figure
from benchmarks.through_marram import delete_cluster, marram_launch
from marram.images.releases import DEFAULT_MINOR

IDLE_SECONDS = 60
STAGES = ("control plane ready", "two nodes Ready", "a pod resolves a Service")


def launch_figures(marram, folder):
    starts = [time_up(marram) for _ in range(RUNS)]
    bare, ours = time_launches(marram, folder)
    memory, cpu = measure_idling(marram)
    for stage, theirs, mine, target in zip(STAGES, bare, ours, (None, None, 1.5), strict=True):
        yield Figure(f"seconds until {stage}", mine, theirs, at_most=target)
    yield Figure("marram up, seconds", median(starts), at_most=2)
    yield Figure("idle service, MB resident", memory, at_most=150)
    yield Figure("idle service, % of a core", cpu, at_most=1)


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
