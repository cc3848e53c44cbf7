"""Whether an add-on's workloads run, and why not."""

from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import urlencode

from marram.cloud.eks.addon_pod_addresses import vpc_cni
from marram.cloud.eks.nodes import Node
from marram.cloud.eks.records import Cluster, Issue
from marram.cloud.transaction import Transaction
from marram.controllers.addon_apply import WORKLOADS, Objects
from marram.kube.objects import Object

if TYPE_CHECKING:
    from marram.kube.client import KubeClient

CODE = "InsufficientNumberOfReplicas"
LAST_WORDS_LENGTH = 500


@dataclass(frozen=True)
class Health:
    issues: tuple[Issue, ...]
    sound: bool
    """Whether all runs that the cluster is able to run."""


def why_no_pod_runs(tx: Transaction, cluster: Cluster) -> str | None:
    """Nobody should wait for an add-on then: what mends this may itself be waiting for it."""
    nodes = tx.all(Node, cluster_id=cluster.id)
    if not nodes:
        return "The cluster has no nodes."
    if not any(node.ready for node in nodes) and vpc_cni(tx, cluster) is None:
        return "No node is Ready, and the cluster has no vpc-cni add-on."
    return None


async def observe(client: "KubeClient", objects: Objects, excuse: str | None) -> Health:
    """Raises a KubeError with the status 404 if a workload is gone."""
    issues, sound = [], True
    for path, object in objects.items():
        kind, name = object["kind"], object["metadata"]["name"]
        if kind not in (*WORKLOADS, "APIService"):
            continue
        live = await client.get(path)
        lack = _unavailable(live) if kind == "APIService" else _shortfall(live)
        if lack:
            sound = sound and excuse is not None
            cause = excuse or (await _cause(client, live) if kind in WORKLOADS else "")
            issues.append(Issue(CODE, f"The {kind} {name} {lack}. {cause}".strip()[:1000], (name,)))
    return Health(tuple(issues), sound)


def _shortfall(workload: Object) -> str | None:
    status, spec = workload.get("status", {}), workload["spec"]
    if status.get("observedGeneration", 0) < workload["metadata"]["generation"]:
        return "has not begun its rollout"
    if workload["kind"] == "DaemonSet":
        wanted = status["desiredNumberScheduled"]
        counts = "numberAvailable", "updatedNumberScheduled", "currentNumberScheduled"
    else:
        wanted = spec["replicas"]
        counts = "availableReplicas", "updatedReplicas", "replicas"
    available, updated, present = (status.get(count, 0) for count in counts)
    if available < wanted:
        return f"has {available} of {wanted} pods available"
    if updated < present and spec.get("updateStrategy", {}).get("type") != "OnDelete":
        return f"has {present - updated} pods of an earlier revision"
    return None


def _unavailable(service: Object) -> str | None:
    for condition in service.get("status", {}).get("conditions", ()):
        if condition["type"] == "Available":
            failing = condition["status"] != "True"
            return f"is not available: {condition.get('message')}" if failing else None
    return "has not been checked yet"


async def _cause(client: "KubeClient", workload: Object) -> str:
    for condition in workload.get("status", {}).get("conditions", ()):
        if condition["type"] == "ReplicaFailure":
            return str(condition["message"])
    labels = workload["spec"]["template"]["metadata"]["labels"]
    query = urlencode({"labelSelector": ",".join(f"{k}={v}" for k, v in labels.items())})
    pods = await client.get(f"/api/v1/namespaces/{workload['metadata']['namespace']}/pods?{query}")
    for pod in pods["items"]:
        status = pod["status"]
        containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
        for container in containers:
            if words := _last_words(container):
                return f"Pod {pod['metadata']['name']}: {container['name']} failed: {words}"
        waits = [each["state"]["waiting"] for each in containers if "waiting" in each["state"]]
        waits += [each for each in status.get("conditions", ()) if each["status"] == "False"]
        for wait in waits:
            if "message" in wait:
                return f"Pod {pod['metadata']['name']}: {wait.get('reason')}: {wait['message']}"
    return ""


def _last_words(container: Object) -> str:
    """Of a container that failed and is not ready again. CrashLoopBackOff alone names no cause."""
    end = container["state"].get("terminated") or container.get("lastState", {}).get("terminated")
    if container.get("ready") or not end or not end["exitCode"]:
        return ""
    return " ".join(end.get("message", "").split())[-LAST_WORDS_LENGTH:]
