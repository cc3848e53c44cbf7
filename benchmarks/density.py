"""Many clusters, and many nodes, on one host: whether all serve, and what memory Marram adds."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.finish_line import resolve_on_every_node
from benchmarks.through_marram import kubernetes_client

LAYOUTS = {"10 clusters of 2 nodes": (10, 2), "1 cluster of 20 nodes": (1, 20)}
SETTLE_SECONDS = 130
"""Go collects its garbage at least every two minutes, and upstream's programs shrink."""
UPSTREAM = {
    *("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"),
    *("containerd", "containerd-shim-runc-v2", "pause", "kubelet", "kube-proxy", "coredns"),
}
"""What the bare launch runs too. Any other process counts as Marram's."""


def density_figures(marram, _):
    for layout, (clusters, nodes) in LAYOUTS.items():
        marram.marram("up")
        yield Figure(f"{layout}: seconds until all serve", make_at_once(marram, clusters, nodes))
        time.sleep(SETTLE_SECONDS)
        upstream, own = memory_by_side(marram)
        yield Figure(f"{layout}: Marram's own MB", own, upstream, at_most=0.15)
        marram.marram("down", "--destroy", "--yes")


def make_at_once(marram, clusters, nodes):
    eks = marram.client("eks")

    def make(name):
        marram.marram("cluster", "create", name, "--nodes", str(nodes), timeout=900)
        with kubernetes_client(marram, eks.describe_cluster(name=name)["cluster"]) as api:
            assert resolve_on_every_node(api) == nodes

    start = time.monotonic()
    with ThreadPoolExecutor(clusters) as pool:
        list(pool.map(make, (f"dense-{number}" for number in range(clusters))))
    return time.monotonic() - start


def memory_by_side(marram):
    """In MB, of the service and of every process in a sandbox. It prints each program's part."""
    counts, sizes = Counter(), Counter()
    for pid in {marram.status()["pid"], *marram.processes()}:
        with suppress(FileNotFoundError, ProcessLookupError):
            process = Path("/proc", str(pid))
            program = program_of(process)
            sizes[program] += proportional_mb(process)
            counts[program] += 1
    for program, size in sizes.most_common():
        side = "upstream" if program in UPSTREAM else "Marram"
        print(f"{side:9}{counts[program]:4} {program:32}{size:8.1f} MB", flush=True)
    upstream = sum(sizes[program] for program in UPSTREAM)
    return upstream, sizes.total() - upstream


def program_of(process):
    words = (process / "cmdline").read_text().split("\0")
    name = Path(words[0]).name
    if name.startswith("python") and "-m" in words:
        return words[words.index("-m") + 1]
    if name == "coredns" and "kubepods" not in (process / "cgroup").read_text():
        return "coredns as a VPC's name server"
    return name


def proportional_mb(process):
    """A page that several processes share is divided among them."""
    return (
        int((process / "smaps_rollup").read_text().partition("\nPss:")[2].split()[0]) * 1024 / 1e6
    )
