"""How soon a killed node has a Ready replacement, beside a normal start in the same group."""

import signal
import time
from statistics import median

from benchmarks.figures import RUNS, Figure
from benchmarks.finish_line import poll
from benchmarks.through_marram import kubernetes_client
from tests.support.clusters import Cluster, is_ready, public_network
from tests.support.signals import signal_machine

POLL_SECONDS = 0.05
TIMES_A_START = 3
ALLOWANCE_SECONDS = 5


def healing_figures(marram, runs=RUNS):
    cluster = Cluster(marram, "healing", public_network(marram.client("ec2"))).wait()
    cluster.add_group("nodes", 1)
    with kubernetes_client(marram, cluster.describe()) as api:
        times = [_start_and_kill(marram, cluster, api) for _ in range(runs)]
    start, healing = map(median, zip(*times, strict=True))
    target = TIMES_A_START + ALLOWANCE_SECONDS / start
    return [Figure("killed node replaced and Ready (s)", healing, start, at_most=target)]


def _start_and_kill(marram, cluster, api):
    scaling = marram.client("autoscaling")
    name = cluster.group("nodes")["resources"]["autoScalingGroups"][0]["name"]

    def resize(size):
        scaling.set_desired_capacity(AutoScalingGroupName=name, DesiredCapacity=size)

    def nodes():
        listed = api.get("/api/v1/nodes").json()["items"]
        return {node["spec"]["providerID"].rpartition("/")[2]: is_ready(node) for node in listed}

    def time_a_newcomer(cause):
        time.sleep(3)  # so that it does not pay for what the last node still does
        known, began = nodes(), time.monotonic()
        cause()
        poll(lambda: any(ready and id not in known for id, ready in nodes().items()), POLL_SECONDS)
        return time.monotonic() - began, (nodes().keys() - known).pop()

    start, victim = time_a_newcomer(lambda: resize(2))
    healing, _ = time_a_newcomer(lambda: signal_machine(marram, victim, signal.SIGKILL))
    resize(1)
    poll(lambda: len(nodes()) == 1, POLL_SECONDS)
    return start, healing
