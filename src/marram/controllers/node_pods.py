"""What a drain needs to know of pods."""

from datetime import datetime
from typing import TYPE_CHECKING

from marram.kube.objects import Object, path_of

if TYPE_CHECKING:
    from marram.kube.client import KubeClient

UNFINISHED = "/api/v1/pods?fieldSelector=status.phase!=Succeeded,status.phase!=Failed"
CRITICAL_PRIORITY = 2_000_000_000
"""That of `system-cluster-critical`."""


async def unfinished(kube: "KubeClient", node_name: str | None) -> list[Object]:
    """On one node, or on all."""
    listing = await kube.get(f"{UNFINISHED},spec.nodeName={node_name}" if node_name else UNFINISHED)
    return list(listing["items"])


def place_of(pod: Object) -> str:
    return path_of(pod | {"apiVersion": "v1", "kind": "Pod"})


def address_of(pod: Object) -> str:
    return str(pod["status"].get("podIP", ""))


def time_of(pod: Object, field: str) -> datetime:
    return datetime.fromisoformat(pod["metadata"][field])


def is_ending(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def is_ready(object: Object) -> bool:
    """Of a pod or a Node."""
    conditions = object.get("status", {}).get("conditions", ())
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def is_critical(pod: Object) -> bool:
    return bool(pod["spec"].get("priority", 0) >= CRITICAL_PRIORITY)


def goes_with_node(pod: Object) -> bool:
    """The pods of a DaemonSet do, and a kubelet's static ones."""
    return _owner(pod).get("kind") in ("DaemonSet", "Node")


def is_starting_replica(pod: Object) -> bool:
    return _is_replica(pod) and not is_ready(pod) and not is_ending(pod)


def siblings(pod: Object, pods: list[Object]) -> list[Object]:
    if not _is_replica(pod):
        return []
    return [each for each in pods if each is not pod and _owner(each) == _owner(pod)]


def _is_replica(pod: Object) -> bool:
    return bool(_owner(pod)) and _owner(pod)["kind"] != "Job" and not goes_with_node(pod)


def _owner(pod: Object) -> Object:
    return next(iter(pod["metadata"].get("ownerReferences", ())), {})
