"""The state of a Node, a pod or a workload in a word, and why it is not as it should be."""

from collections.abc import Iterable, Iterator

from marram.kube.objects import Object, condition_of
from marram.web.console.reasons import Reason

_STARTING = ("ContainerCreating", "PodInitializing")


def node_row(node: Object) -> Object:
    status = node.get("status", {})
    ready = condition_of(status, "Ready")
    if ready.get("status") != "True":
        cause = ready.get("message") or "Its kubelet has not reported yet."
        return node | {"state": "NotReady", "reason": Reason("bad", cause)}
    pressures = [
        each.get("message") or each["type"]
        for each in status["conditions"]
        if each["type"].endswith("Pressure") and each["status"] == "True"
    ]
    if node["spec"].get("unschedulable"):
        pressures.append("It is cordoned, and takes no new pod.")
    reason = Reason("warn", " ".join(pressures)) if pressures else None
    return node | {"state": "Ready", "reason": reason}


def pod_row(pod: Object) -> Object:
    status = pod.get("status", {})
    containers = status.get("containerStatuses", [])
    state, reason = next(_pod_troubles(pod), (status.get("phase", "Pending"), None))
    return pod | {
        "state": state,
        "reason": reason,
        "ready": sum(each["ready"] for each in containers),
        "restarts": sum(each["restartCount"] for each in containers),
    }


def workload_row(workload: Object, pods: Iterable[Object]) -> Object:
    """Of a Deployment, a StatefulSet or a DaemonSet. `pods` are rows, the gravest first."""
    status = workload.get("status", {})
    wanted = workload["spec"].get("replicas", status.get("desiredNumberScheduled", 0))
    ready = status.get("readyReplicas", status.get("numberReady", 0))
    reason = None
    if refused := condition_of(status, "ReplicaFailure").get("message"):
        reason = Reason("bad", refused)
    elif ready < wanted or status.get("unavailableReplicas"):
        own = (pod["reason"] for pod in pods if pod["reason"] and _belongs(pod, workload))
        reason = next(own, Reason("busy", f"It has {ready} ready of {wanted} pods."))
    state = "Ready" if not reason else "Progressing" if reason.tone == "busy" else "Degraded"
    return workload | {"state": state, "reason": reason, "ready": ready, "wanted": wanted}


def _pod_troubles(pod: Object) -> Iterator[tuple[str, Reason]]:
    status = pod.get("status", {})
    if "deletionTimestamp" in pod["metadata"]:
        yield "Terminating", Reason("busy", "It is being deleted.")
    if status.get("phase") == "Succeeded":
        return
    scheduled = condition_of(status, "PodScheduled")
    if scheduled.get("status") == "False":
        yield "Unschedulable", Reason("bad", scheduled.get("message", "No node fits it."))
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        state, name = container.get("state", {}), container["name"]
        if waiting := state.get("waiting"):
            word = waiting.get("reason", "Waiting")
            text = waiting.get("message") or f"The container {name} is not running yet."
            if word == "CrashLoopBackOff" and (end := container["lastState"].get("terminated")):
                text = f"The container {name} keeps ending, last with {_ending(end)}"
            yield word, Reason("busy" if word in _STARTING else "bad", text)
        elif (end := state.get("terminated")) and end["exitCode"]:
            text = f"The container {name} ended with {_ending(end)}"
            yield end.get("reason", "Error"), Reason("bad", text)
    if status.get("phase") == "Failed":
        yield "Failed", Reason("bad", status.get("message", "It has failed."))
    ready = condition_of(status, "Ready")
    if ready.get("status") != "True":
        word = "NotReady" if status.get("phase") == "Running" else "Pending"
        yield word, Reason("busy", ready.get("message", "It is not ready yet."))


def _ending(end: Object) -> str:
    cause = f"exit code {end['exitCode']} ({end.get('reason', 'Error')})"
    return f"{cause}. {end.get('message', '')}".strip()


def _belongs(pod: Object, workload: Object) -> bool:
    """A Deployment's pods are those of its ReplicaSets, whose names end in a hash."""
    own, theirs = pod["metadata"], workload["metadata"]
    suffix = f"-{own.get('labels', {}).get('pod-template-hash')}"
    owners = (each["name"].removesuffix(suffix) for each in own.get("ownerReferences", ()))
    return own["namespace"] == theirs["namespace"] and theirs["name"] in owners
