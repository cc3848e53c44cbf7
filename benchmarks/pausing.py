"""Starting a stopped cluster, beside creating it, both until a new pod resolves a Service."""

import time
from datetime import UTC, datetime
from statistics import median

from benchmarks.figures import RUNS, Figure
from benchmarks.finish_line import PODS, poll, resolve_a_service
from benchmarks.launch import settle
from benchmarks.through_marram import POLL_SECONDS, delete_cluster, kubernetes_client, marram_launch
from marram.cli.admin import call_admin
from marram.images.releases import DEFAULT_MINOR

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


def pausing_figures(marram, _, runs=RUNS):
    marram.marram("up")
    created, started = [], []
    for number in range(runs):
        name = f"paused-{number}"
        settle()
        created.append(marram_launch(marram, name, DEFAULT_MINOR)[-1])
        started.append(time_start(marram, name))
        print(f"run {number + 1}: created {created[-1]:.2f} s, started {started[-1]:.2f} s")
        delete_cluster(marram, name)
    yield Figure("seconds to start a stopped cluster", median(started), median(created), at_most=1)


def time_start(marram, name):
    """A stopped cluster's Nodes and pods all still say Ready, so no status is taken on trust."""
    cluster = marram.client("eks").describe_cluster(name=name)["cluster"]
    named = {"cluster": name, "region": marram.home.connection().region}

    def is_running():
        return call_admin(marram.home, "DescribeClusterStop", **named)["phase"] == "running"

    with kubernetes_client(marram, cluster) as api:
        api.delete(f"{PODS}/probe").raise_for_status()
        poll(lambda: api.get(f"{PODS}/probe").status_code == 404)
    marram.marram("cluster", "stop", name)
    assert not marram.processes("member-") and not marram.processes("i-")
    settle()

    since, start = datetime.now(UTC), time.monotonic()
    call_admin(marram.home, "StartCluster", **named)
    poll(is_running, POLL_SECONDS)
    with kubernetes_client(marram, cluster) as api:
        poll(lambda: kubelets_heard_from(api, since) == 2)
        return resolve_a_service(api) - start


def kubelets_heard_from(api, since):
    leases = api.get(LEASES).raise_for_status().json()["items"]
    return sum(datetime.fromisoformat(each["spec"]["renewTime"]) > since for each in leases)
