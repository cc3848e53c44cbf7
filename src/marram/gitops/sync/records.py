"""Writes what a pass has found into an Application or an ApplicationSet, and nothing else."""

import copy
import hashlib
from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec

from marram.gitops.data import annotation
from marram.gitops.sync.cluster import Cluster
from marram.kube.objects import Object, path_of
from marram.kube.objects import timestamp as timestamp

REFRESH = "argocd.argoproj.io/refresh"
MOST_MESSAGE_CHARACTERS = 2000


class Record:
    """An Application. Change `status` and `operation`, and then `save`."""

    def __init__(self, cluster: Cluster, object: Object) -> None:
        self.object = object
        self.status: Object = copy.deepcopy(object.get("status") or {})
        self.operation: Object | None = object.get("operation")
        self.wants_refresh = bool(annotation(object, REFRESH))
        self._cluster = cluster
        self._saved = self._fields()

    async def save(self) -> None:
        """Fails with a 409 if the application has been made anew, or asked anew to refresh."""
        changes = merge_patch(self._saved, fields := self._fields())
        metadata = {"uid": self.object["metadata"]["uid"]}
        if self.wants_refresh:
            version = self.object["metadata"]["resourceVersion"]
            metadata |= {"annotations": {REFRESH: None}, "resourceVersion": version}
        if changes or self.wants_refresh:
            await self._cluster.patch(path_of(self.object), changes | {"metadata": metadata})
        self._saved, self.wants_refresh = fields, False

    def set_conditions(self, found: Iterable[tuple[str, str]]) -> None:
        listed = [{"type": type, "message": text} for type, text in dict.fromkeys(found)]
        self.status["conditions"] = dated(listed, self.status.get("conditions")) or None

    def _fields(self) -> Object:
        return copy.deepcopy({"status": self.status, "operation": self.operation})


def dated(conditions: list[Object], before: list[Object] | None) -> list[Object]:
    """One that has not changed keeps its time."""
    times = {
        (each["type"], each["message"]): each.get("lastTransitionTime") for each in before or ()
    }
    result = []
    for each in conditions:
        message = each["message"][:MOST_MESSAGE_CHARACTERS]
        time = times.get((each["type"], message)) or timestamp()
        result.append(each | {"message": message, "lastTransitionTime": time})
    return result


def merge_patch(before: Object, after: Object) -> Object:
    patch: Object = {}
    for key in before.keys() | after.keys():
        old, new = before.get(key), after.get(key)
        if old != new:
            both = isinstance(old, dict) and isinstance(new, dict)
            patch[key] = merge_patch(before[key], after[key]) if both else new
    return patch


def seconds_since(time: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(time)).total_seconds()


def digest(*values: object) -> str:
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:16]
