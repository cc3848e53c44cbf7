"""Turns kubelets' running totals into the usage that metrics.k8s.io reports."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

Object = dict[str, Any]

SHORTEST_WINDOW_SECONDS = 5
"""A kubelet gives its times in whole seconds, which would skew the rate of a shorter one."""


@dataclass(frozen=True)
class Meter:
    """A node's or a container's latest reading, and its rate since the one before."""

    started: str | None
    time: datetime
    cpu_nanoseconds: int
    memory_bytes: int
    window: float = 0
    """In seconds. With only one reading there is none, and no rate."""
    nanocores: int = 0

    @property
    def usage(self) -> Object:
        return {"cpu": f"{self.nanocores}n", "memory": f"{self.memory_bytes // 1024}Ki"}

    @property
    def period(self) -> Object:
        return {"timestamp": timestamp(self.time), "window": f"{self.window:.3f}s"}


@dataclass(frozen=True)
class NodeUsage:
    node: Meter | None
    pods: dict[tuple[str, str], dict[str, Meter | None]]
    """By namespace and name, and then by container."""

    def of_node(self) -> Object | None:
        node = self.node
        return node.period | {"usage": node.usage} if node and node.window else None

    def of_pod(self, namespace: str, name: str) -> Object | None:
        """Nothing until every container has a rate: a part would mislead an autoscaler."""
        meters = self.pods.get((namespace, name), {})
        rated = {name: meter for name, meter in meters.items() if meter and meter.window}
        if not rated or len(rated) < len(meters):
            return None
        containers = [{"name": name, "usage": meter.usage} for name, meter in rated.items()]
        return min(rated.values(), key=lambda meter: meter.time).period | {"containers": containers}


UNKNOWN = NodeUsage(None, {})


def timestamp(time: datetime) -> str:
    return time.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def read_summary(summary: Object, before: NodeUsage) -> NodeUsage:
    pods = {}
    for pod in summary.get("pods") or ():
        key = pod["podRef"]["namespace"], pod["podRef"]["name"]
        earlier = before.pods.get(key, {})
        pods[key] = {
            each["name"]: _advance(earlier.get(each["name"]), each)
            for each in pod.get("containers") or ()
        }
    return NodeUsage(_advance(before.node, summary["node"]), pods)


def _advance(last: Meter | None, stats: Object) -> Meter | None:
    try:
        time = datetime.fromisoformat(stats["cpu"]["time"])
        total, memory = stats["cpu"]["usageCoreNanoSeconds"], stats["memory"]["workingSetBytes"]
    except (KeyError, TypeError):
        return None
    started = stats.get("startTime")
    if last is None or last.started != started or total < last.cpu_nanoseconds:
        return Meter(started, time, total, memory)
    window = (time - last.time).total_seconds()
    if window < SHORTEST_WINDOW_SECONDS:
        return last
    return Meter(started, time, total, memory, window, int((total - last.cpu_nanoseconds) / window))
