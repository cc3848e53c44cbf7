"""A cluster's tree of Argo CD applications, whichever controller syncs them."""

from collections import Counter
from collections.abc import Iterator, Sequence

from marram.api.operation import Shape
from marram.gitops.data import at, list_at, text_at
from marram.gitops.install.following import WARNINGS
from marram.gitops.install.tree import Node, forest_of
from marram.gitops.sync.definitions import APPLICATION_SETS, APPLICATIONS
from marram.kube.objects import Object, items_of
from marram.web.console.cluster_summary import Summary, cluster_page
from marram.web.console.paging import sliced
from marram.web.console.reasons import Reason, Tone, gravest_first
from marram.web.console.refusals import Refusal, attempt
from marram.web.console.routes import page
from marram.web.console.visits import View, Visit

TREE_PAGE_SIZE = 100
_HEALTH_TONES: dict[str, Tone] = {"Degraded": "bad", "Progressing": "busy", "Missing": "warn"}


@cluster_page("platform")
def platform(visit: Visit, summary: Summary) -> Shape:
    forest = attempt(lambda: _forest(visit, summary.name))
    if isinstance(forest, Refusal):
        return {"listing": forest}
    rows = list(_rows(forest))
    # An application's trouble is often only that of one below it.
    deepest_first = sorted(rows, key=lambda row: -len(row["branches"]))
    return {
        "listing": sliced(visit, rows, size=TREE_PAGE_SIZE),
        "troubled": gravest_first(row for row in deepest_first if row["reason"]),
        "tones": Counter(row["reason"].tone if row["reason"] else "good" for row in rows),
    }


@page("/clusters/{name}/platform/{namespace}/{application}")
def one_application(visit: Visit, name: str, namespace: str, application: str) -> View:
    wanted = "Application", namespace, application
    for row in _rows(_forest(visit, name)):
        if (row["kind"], row["namespace"], row["name"]) == wanted:
            resources = map(_resource, list_at(row["node"].object, "status", "resources"))
            listing = sliced(visit, gravest_first(resources))
            return View("clusters/application.html", cluster=name, application=row, listing=listing)
    message = f"The cluster {name} has no application {namespace}/{application}."
    raise Refusal("NotFound", message, 404)


def _forest(visit: Visit, cluster: str) -> list[Node]:
    objects = [*_defined(visit, cluster, APPLICATION_SETS), *_defined(visit, cluster, APPLICATIONS)]
    forest = forest_of(objects, [])
    if all(node.state == "up" for tree in forest for _, node in tree.walk()):
        return forest
    warnings = attempt(lambda: visit.kube(cluster, WARNINGS)["items"])
    return forest if isinstance(warnings, Refusal) else forest_of(objects, warnings)


def _defined(visit: Visit, cluster: str, collection: str) -> list[Object]:
    """None, in a cluster that lacks their definition."""
    try:
        return items_of(visit.kube(cluster, collection))
    except Refusal as refusal:
        if refusal.status != 404:
            raise
        return []


def _rows(nodes: Sequence[Node], above: tuple[bool, ...] | None = None) -> Iterator[Shape]:
    """`branches` says of each level down to a row whether more follows on it."""
    for node in nodes:
        branches = () if above is None else (*above, node is not nodes[-1])
        spec = node.object.get("spec")
        yield {
            "node": node,
            "name": node.name,
            "kind": node.object["kind"],
            "namespace": text_at(node.object, "metadata", "namespace"),
            "branches": branches,
            "sources": list_at(spec, "sources") or list(filter(None, [at(spec, "source")])),
            "reason": _reason(node),
        }
        yield from _rows(node.children, branches)


def _reason(node: Node) -> Reason | None:
    if node.state == "up":
        return None
    failed = node.state == "failed" or node.health == "Degraded"
    return Reason("bad" if failed else "busy", node.reason or f"It is {node.health}.")


def _resource(entry: Object) -> Shape:
    health, message = (text_at(entry, "health", key) for key in ("status", "message"))
    reason = None
    if tone := _HEALTH_TONES.get(health):
        reason = Reason(tone, message or f"It is {health}.")
    elif entry.get("requiresPruning"):
        reason = Reason("warn", "It has left the repository, and has not been pruned.")
    elif entry.get("status") == "OutOfSync":
        reason = Reason("warn", "It differs from the repository.")
    return entry | {"reason": reason}
