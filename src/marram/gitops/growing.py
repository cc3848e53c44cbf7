"""Renders everything below a root, a level at a time and each level in parallel."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from graphlib import CycleError, TopologicalSorter

import msgspec

from marram.gitops.application_sets import MAX_APPLICATIONS, generate
from marram.gitops.applications import (
    Application,
    is_application,
    is_application_set,
    read_application,
)
from marram.gitops.data import list_at, text_at
from marram.gitops.errors import ChartFailure, RenderError, Unavailable
from marram.gitops.findings import Finding
from marram.gitops.hooks import phases
from marram.gitops.kinds import API_VERSIONS, CRD, defined_by, group_kind
from marram.gitops.manifests import Manifest
from marram.gitops.rendering import Capabilities, Rendered, Renderer
from marram.gitops.tree import Key, Node
from marram.gitops.urls import same_repository
from marram.kube.objects import Object

# One chart that makes Applications may serve several levels, but not without end.
MAX_REPEATS = 4

_Outcome = tuple[Rendered, Rendered | None] | RenderError


@dataclass
class Growth:
    nodes: list[Node]
    findings: list[Finding] = field(default_factory=list)


class Grower:
    """It remembers its renders, so a second tree costs only what differs from the first."""

    def __init__(self, renderer: Renderer, pool: Executor, kubernetes: str) -> None:
        self._renderer, self._pool, self._kubernetes = renderer, pool, kubernetes
        self._outcomes: dict[bytes, _Outcome] = {}

    def grow(self, root: Node) -> Growth:
        """A chart may ask whether the cluster has an API, and it will have those of the tree."""
        growth = self._grow(root, frozenset())
        objects = (each for node in growth.nodes for each in node.rendered.objects)
        served = frozenset(_api_versions(each for each in objects if group_kind(each) == CRD))
        return self._grow(root, served) if served else growth

    def _grow(self, root: Node, served: frozenset[str]) -> Growth:
        growth, level = Growth([root]), [root]
        known = {_identity(root): root}
        creators: dict[Node, list[Node]] = {}
        while level:
            children = []
            for child in (each for node in level for each in self._children(node, growth)):
                assert child.parent
                first = known.setdefault(_identity(child), child)
                if not (first is root is child.parent):
                    creators.setdefault(first, []).append(child.parent)
                if first is child:
                    children.append(child)
            if len(known) > MAX_APPLICATIONS:
                raise RenderError(f"The tree has more than {MAX_APPLICATIONS} applications.")
            endless = [child for child in children if _is_endless(child)]
            growth.findings += [_cycle(child.lineage, ", and so on") for child in endless[:1]]
            level = [child for child in children if child not in endless]
            growth.nodes += self._pool.map(partial(self._render, served=served), level)
        growth.findings += _cycles(creators)
        growth.findings += (each for node in growth.nodes for each in _about_render(node))
        return growth

    def _children(self, node: Node, growth: Growth) -> Iterator[Node]:
        for manifest in node.rendered.manifests:
            object = manifest.object
            if not (is_application(object) or is_application_set(object)) or not phases(object):
                continue
            try:
                made = [object] if is_application(object) else generate(object, self._renderer)
                yield from [Node(_read(each, node), node, manifest) for each in made]
            except RenderError as error:
                growth.findings += _about_declaration(node, manifest, error)

    def _render(self, node: Node, served: frozenset[str]) -> Node:
        outcome = self._outcome(node.application, ())
        if isinstance(outcome, RenderError):
            wanted = served if isinstance(outcome, ChartFailure) else frozenset()
        else:
            wanted = served.intersection(outcome[0].asks_for)
        if wanted:
            outcome = self._outcome(node.application, tuple(sorted(wanted)))
        if isinstance(outcome, RenderError):
            node.failure = outcome
        else:
            node.rendered, node.again = outcome
        local, sources = self._renderer.repositories.local, node.application.sources
        node.is_local = all(any(same_repository(s.repo_url, url) for url in local) for s in sources)
        return node

    def _outcome(self, application: Application, more: tuple[str, ...]) -> _Outcome:
        key = msgspec.json.encode([application, more])
        if key not in self._outcomes:
            capabilities = Capabilities(self._kubernetes, API_VERSIONS + more)
            render = partial(self._renderer.render, application, capabilities)
            try:
                first = render()
                self._outcomes[key] = first, render(attempt=1) if first.may_vary else None
            except RenderError as error:
                self._outcomes[key] = error
        return self._outcomes[key]


def _read(object: Object, parent: Node) -> Application:
    application = read_application(object)
    namespace = application.namespace or parent.application.destination.namespace
    return msgspec.structs.replace(application, namespace=namespace)


def _identity(node: Node) -> tuple[str, str]:
    return node.application.namespace, node.name


def _api_versions(crds: Iterable[Object]) -> Iterator[str]:
    for crd in crds:
        group, kind = defined_by(crd)
        for version in list_at(crd, "spec", "versions"):
            yield f"{group}/{text_at(version, 'name')}"
            yield f"{group}/{text_at(version, 'name')}/{kind}"


def _is_endless(node: Node) -> bool:
    places = [[(s.repo_url, s.path, s.chart) for s in n.application.sources] for n in node.lineage]
    return places.count(places[-1]) > MAX_REPEATS


def _cycles(creators: dict[Node, list[Node]]) -> Iterator[Finding]:
    while True:
        try:
            TopologicalSorter(creators).prepare()
        except CycleError as error:
            nodes = error.args[1]
            yield _cycle(nodes)
            creators[nodes[1]] = [each for each in creators[nodes[1]] if each is not nodes[0]]
        else:
            return


def _cycle(nodes: list[Node], ending: str = "") -> Finding:
    chain = " -> ".join(each.name for each in nodes)
    message = f"These applications create each other in a cycle: {chain}{ending}. Remove one link."
    return nodes[-1].finding("cycle", "error", message)


def _about_render(node: Node) -> Iterator[Finding]:
    for cause in node.rendered.unverified:
        yield node.finding("render", "unverified", cause)
    if isinstance(node.failure, Unavailable):
        yield node.finding("render", "unverified", f"{node.failure} {_advice(node)}")
    elif node.failure:
        yield node.finding("render", "error", str(node.failure))
        yield node.finding("render", "unverified", "Its objects are unchecked until it renders.")


def _advice(node: Node) -> str:
    fetched = [each for each in node.application.sources if each.path and not each.chart]
    if fetched and str(node.failure).startswith("The repository "):
        return "Its objects are unchecked. If that is this checkout, say so with --repository."
    return "Its objects are unchecked. Check where it can be rendered, or waive this."


def _about_declaration(node: Node, manifest: Manifest, error: RenderError) -> Iterator[Finding]:
    metadata = manifest.object["metadata"]
    name = text_at(metadata, "name") or node.name
    subject = str(Key("", manifest.object["kind"], text_at(metadata, "namespace"), name))
    place = node.place(manifest)
    unchecked = "What it would create is unchecked."
    if isinstance(error, Unavailable):
        yield Finding("render", "unverified", name, subject, f"{error} {unchecked}", *place)
    else:
        yield Finding("render", "error", name, subject, str(error), *place)
        yield Finding("render", "unverified", name, subject, unchecked, *place)
