"""Prints each figure beside its target. The exit status is 1 if one is missed."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.addons import addon_latencies
from benchmarks.balancer import balancer_throughput
from benchmarks.command_line import help_figures
from benchmarks.density import density_figures
from benchmarks.figures import HEADER, RUNS, Figure
from benchmarks.growth import growth_figures
from benchmarks.healing import healing_figures
from benchmarks.launch import launch_figures
from benchmarks.pausing import pausing_figures
from benchmarks.platform import platform_figures
from benchmarks.rack import pod_throughput
from benchmarks.request_rates import request_figures
from benchmarks.volumes import volume_figures
from tests.support.clusters import Cluster, public_network
from tests.support.installation import Installation


def volumes(marram, _):
    marram.marram("up")
    for job, (file, volume, least) in volume_figures(marram).items():
        yield Figure(f"{job}, MiB/s", volume, file, at_least=least)


def applications(marram, _):
    marram.marram("up")
    cluster = Cluster(marram, "timed", public_network(marram.client("ec2"))).wait()
    cluster.add_group("nodes", 2)
    by_hand, alb = balancer_throughput(marram, cluster, RUNS)
    yield Figure("requests a second through an ALB", alb, by_hand, at_least=0.9)
    pod, ingress, claim = addon_latencies(marram, cluster, RUNS)
    for name, seconds in (("an Ingress answers", ingress), ("a new claim is mounted", claim)):
        yield Figure(f"seconds until {name}", seconds, pod, at_most=2 + 2 / pod)


def healing(marram, _):
    marram.marram("up")
    return healing_figures(marram)


def rack(_, folder):
    bare, pods = pod_throughput(folder)
    yield Figure("pod to pod across hosts, Gbit/s", pods, bare, at_least=0.8)


PARTS = {
    "help": help_figures,
    "launch": launch_figures,
    "density": density_figures,
    "requests": request_figures,
    "growth": growth_figures,
    "volumes": volumes,
    "applications": applications,
    "healing": healing,
    "pausing": pausing_figures,
    "rack": rack,
    "platform": lambda *_: platform_figures(),
}


def measure(part):
    folder = Path(tempfile.mkdtemp(prefix="marram-benchmark-", dir="/var/tmp"))
    marram = Installation(folder)
    try:
        return list(PARTS[part](marram, folder))
    finally:
        marram.marram("down", "--destroy", "--yes")
        shutil.rmtree(folder)


def main():
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append")
    figures = [figure for part in parser.parse_args().only or PARTS for figure in measure(part)]
    print(f"\nMedians of interleaved runs, on {os.cpu_count()} cores:\n")
    print(HEADER, *figures, sep="\n")
    return any(figure.misses for figure in figures)


if __name__ == "__main__":
    sys.exit(main())
