"""A cluster's launch beside the bare one, and the service's own start and idling."""

import os
import re
import time
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.bare import bare_launch
from benchmarks.figures import RUNS, Figure
from benchmarks.through_marram import command_launch, marram_launch
from marram.images.releases import DEFAULT_MINOR

TARGET = 1.2
IDLE_SECONDS = 60
STAGES = ("control plane ready", "two nodes Ready", "a pod resolves a Service")


def launch_figures(marram, folder):
    starts = [time_up(marram) for _ in range(RUNS)]
    bare, ours, *bare_together, (whole, by_command) = time_launches(marram, folder)
    memory, cpu = measure_idling(marram)
    for stage, theirs, mine, target in zip(STAGES, bare, ours, (None, None, TARGET), strict=True):
        yield Figure(f"seconds until {stage}", mine, theirs, at_most=target)
    fastest = min(stages[-1] for stages in (bare, *bare_together))
    yield Figure("the same by marram cluster create", by_command, fastest, at_most=TARGET)
    yield Figure("the same from the command's start", whole)
    yield Figure("marram up, seconds", median(starts), at_most=2)
    yield Figure("idle service, MB resident", memory, at_most=150)
    yield Figure("idle service, % of a core", cpu, at_most=1)


def time_up(marram):
    marram.marram("down")
    start = time.monotonic()
    marram.marram("up")
    return time.monotonic() - start


def time_launches(marram, folder):
    """The medians of each way's stages. The last cluster is left running."""
    bare = partial(bare_launch, folder / "bare", marram.site.cache, DEFAULT_MINOR)
    ways = {
        "bare": bare,
        "Marram": partial(marram_launch, marram, "timed", DEFAULT_MINOR),
        "bare, together": partial(bare, together=True),
        "bare, together and eager": partial(bare, together=True, eager=True),
        "cluster create": partial(command_launch, marram, "timed", DEFAULT_MINOR),
    }
    eks, runs = marram.client("eks"), {way: [] for way in ways}
    for number in range(RUNS):
        for way, launch in ways.items():
            if eks.list_clusters()["clusters"]:
                marram.marram("cluster", "delete", "timed", "--yes")
            settle()
            runs[way].append(launch())
            print(f"run {number + 1}, {way}:", *(f"{s:.2f}" for s in runs[way][-1]), flush=True)
    return ([median(stage) for stage in zip(*each, strict=True)] for each in runs.values())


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
