"""The paths of metrics.k8s.io/v1beta1. The API server itself does the selecting."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from urllib.parse import parse_qsl, urlencode, urlsplit

from marram.guest.metrics_usage import UNKNOWN, NodeUsage, Object, timestamp

API_VERSION = "metrics.k8s.io/v1beta1"
KINDS = {"nodes": "NodeMetrics", "pods": "PodMetrics"}
DISCOVERY = {
    "kind": "APIResourceList",
    "apiVersion": "v1",
    "groupVersion": API_VERSION,
    "resources": [
        {
            "name": name,
            "singularName": "",
            "namespaced": name == "pods",
            "kind": kind,
            "verbs": ["get", "list"],
        }
        for name, kind in KINDS.items()
    ],
}

_ROOT = f"/apis/{API_VERSION}"
_NAME = r"[a-z0-9][a-z0-9.-]*"
_RESOURCE = re.compile(
    rf"(?P<collection>/nodes|(?:/namespaces/{_NAME})?/pods)(?:/(?P<name>{_NAME}))?"
)
_REASONS = {400: "BadRequest", 401: "Unauthorized", 404: "NotFound", 405: "MethodNotAllowed"}


class Failure(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code

    @property
    def status(self) -> Object:
        reason = _REASONS.get(self.code, "ServiceUnavailable")
        details = {"status": "Failure", "reason": reason, "code": self.code, "message": str(self)}
        return {"kind": "Status", "apiVersion": "v1", **details}


def answer(target: str, usage: Mapping[str, NodeUsage], get: Callable[[str], Object]) -> Object:
    """`usage` is by node, and `get` reads a path of the API server."""
    url = urlsplit(target)
    if url.path.rstrip("/") == _ROOT:
        return DISCOVERY
    asked = _RESOURCE.fullmatch(url.path.removeprefix(_ROOT)) if _ROOT in url.path else None
    if asked is None:
        raise Failure(404, "The server could not find the requested resource.")
    query = dict(parse_qsl(url.query))
    if query.get("watch") in ("1", "true"):
        raise Failure(405, "Metrics cannot be watched.")
    collection, name = asked["collection"], asked["name"]
    kind = KINDS[collection.rpartition("/")[2]]
    if name:
        if metrics := _metrics(get(f"/api/v1{collection}/{name}"), kind, usage):
            return {"kind": kind, "apiVersion": API_VERSION, **metrics}
        raise Failure(404, f"There are no metrics of {name} yet.")
    selectors = {key: query[key] for key in ("labelSelector", "fieldSelector") if key in query}
    listing = get(f"/api/v1{collection}?{urlencode(selectors | {'resourceVersion': '0'})}")
    items = filter(None, (_metrics(each, kind, usage) for each in listing["items"] or ()))
    return {"kind": f"{kind}List", "apiVersion": API_VERSION, "metadata": {}, "items": list(items)}


def _metrics(subject: Object, kind: str, usage: Mapping[str, NodeUsage]) -> Object | None:
    known = subject["metadata"]
    if kind == KINDS["nodes"]:
        measured = usage.get(known["name"], UNKNOWN).of_node()
    else:
        node = usage.get(subject["spec"].get("nodeName"), UNKNOWN)
        measured = node.of_pod(known["namespace"], known["name"])
    metadata = {key: known[key] for key in ("name", "namespace", "labels") if key in known}
    metadata["creationTimestamp"] = timestamp(datetime.now(UTC))
    return measured and {"metadata": metadata, **measured}
