"""What is inside a cluster, as its API server shows it to the visitor."""

import re
from typing import Any

from marram.kube.objects import Object, items_of
from marram.web.console.cluster_summary import Summary, cluster_page
from marram.web.console.kube_states import node_row, pod_row, workload_row
from marram.web.console.paging import Listing, sliced
from marram.web.console.reasons import gravest_first
from marram.web.console.refusals import Refusal, attempt
from marram.web.console.visits import Visit

MAX_OBJECTS = 500
"""Of one kind, for one page."""
WORKLOADS = ("deployments", "statefulsets", "daemonsets")
_NAMESPACE = re.compile(r"[a-z0-9][a-z0-9-]{0,62}")


class _Objects:
    def __init__(self, visit: Visit, summary: Summary) -> None:
        self._visit = visit
        self._cluster = summary.name
        self.namespace = visit.query.get("namespace", "").strip()
        self.cut: list[str] = []
        """The kinds that have more than were read."""

    def of(self, group: str, kind: str, *, namespaced: bool = True) -> list[Object]:
        if namespaced and self.namespace:
            if not _NAMESPACE.fullmatch(self.namespace):
                raise Refusal("", f"{self.namespace!r} cannot be the name of a namespace.")
            group += f"/namespaces/{self.namespace}"
        listing = self._visit.kube(self._cluster, f"{group}/{kind}?limit={MAX_OBJECTS}")
        if listing["metadata"].get("continue"):
            self.cut.append(kind)
        return items_of(listing)

    def values(self) -> dict[str, Any]:
        return {"namespace": self.namespace, "cut": self.cut, "most": MAX_OBJECTS}


@cluster_page("nodes")
def nodes(visit: Visit, summary: Summary) -> dict[str, Any]:
    objects = _Objects(visit, summary)

    def read() -> Listing:
        found = objects.of("/api/v1", "nodes", namespaced=False)
        return sliced(visit, gravest_first(map(node_row, found)))

    return {"nodes": attempt(read), **objects.values()}


@cluster_page("workloads")
def workloads(visit: Visit, summary: Summary) -> dict[str, Any]:
    objects = _Objects(visit, summary)
    pods = attempt(lambda: gravest_first(map(pod_row, objects.of("/api/v1", "pods"))))
    if isinstance(pods, Refusal):
        return {"unread": pods, **objects.values()}

    def read() -> Listing:
        troubled = [pod for pod in pods if pod["reason"]]
        found = (each for kind in WORKLOADS for each in objects.of("/apis/apps/v1", kind))
        return sliced(visit, gravest_first(workload_row(each, troubled) for each in found))

    return {"workloads": attempt(read), "pods": sliced(visit, pods, "pods"), **objects.values()}


@cluster_page("events")
def events(visit: Visit, summary: Summary) -> dict[str, Any]:
    objects = _Objects(visit, summary)

    def read() -> Listing:
        rows = [each | {"time": _time_of(each)} for each in objects.of("/api/v1", "events")]
        rows.sort(key=lambda row: (row.get("type") == "Warning", row["time"]), reverse=True)
        return sliced(visit, rows)

    def own() -> list[Object]:
        return list(
            reversed(visit.admin("DescribeResource", name=summary.cluster["arn"])["events"])
        )

    marrams = attempt(own) if visit.may("DescribeResource") else None
    return {"events": attempt(read), "marrams": marrams, **objects.values()}


def _time_of(event: Object) -> str:
    repeated = (event.get("series") or {}).get("lastObservedTime")
    return str(repeated or event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])
