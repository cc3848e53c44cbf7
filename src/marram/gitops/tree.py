"""A rendered tree, as the rules see it: its applications, and the objects that each applies."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import msgspec

from marram.gitops import hooks
from marram.gitops.applications import Application
from marram.gitops.data import text_at
from marram.gitops.errors import RenderError, Unavailable
from marram.gitops.findings import Finding, Severity
from marram.gitops.globs import matches
from marram.gitops.kinds import (
    BUILT_IN_GROUPS,
    CLUSTER_SCOPED,
    CRD,
    GroupKind,
    defined_by,
    group_kind,
)
from marram.gitops.manifests import Manifest
from marram.gitops.rendering import Rendered
from marram.kube.objects import Object


class Key(NamedTuple):
    """Names an object. The cluster that Argo CD runs in has no name."""

    cluster: str
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        return "/".join(filter(None, self[1:]))


@dataclass(eq=False)
class Node:
    """An application."""

    application: Application
    parent: "Node | None" = None
    declared: Manifest | None = None
    """Its Application or ApplicationSet, among its parent's objects."""
    rendered: Rendered = field(default_factory=Rendered)
    again: Rendered | None = None
    """A second render, where that might differ."""
    failure: RenderError | None = None
    is_local: bool = True

    @property
    def name(self) -> str:
        return self.application.name

    @property
    def cluster(self) -> str:
        destination = self.application.destination
        return "" if destination.is_in_cluster else destination.server or destination.name

    @property
    def lineage(self) -> list["Node"]:
        """From the root to itself."""
        return [*(self.parent.lineage if self.parent else ()), self]

    def place(self, manifest: Manifest | None) -> tuple[str, int]:
        """Where in the checkout to look. For a remote source, that is at its Application."""
        if manifest and self.is_local:
            return manifest.file, manifest.line
        return self.parent.place(self.declared) if self.parent else ("", 0)

    def finding(self, rule: str, severity: Severity, message: str) -> Finding:
        subject = Key("", "Application", self.application.namespace, self.name)
        return Finding(rule, severity, self.name, str(subject), message, *self.place(None))


@dataclass(eq=False)
class Resource:
    node: Node
    manifest: Manifest
    key: Key
    group: str
    moment: tuple[int, int]
    """When it is first applied: the index of its phase, and its wave."""

    @property
    def object(self) -> Object:
        return self.manifest.object

    @property
    def kind(self) -> GroupKind:
        return self.group, self.key.kind

    @property
    def is_custom(self) -> bool:
        return self.group not in BUILT_IN_GROUPS

    @property
    def when(self) -> str:
        return f"wave {self.moment[1]} of {hooks.PHASES[self.moment[0]]}"

    @cached_property
    def json(self) -> bytes:
        return msgspec.json.encode(self.object)

    def has_option(self, option: str) -> bool:
        """Its own sync option, or its application's."""
        return self.node.application.has_option(option) or hooks.has_option(self.object, option)

    def beside(self, kind: str, name: str, namespace: str = "") -> Key:
        return Key(self.key.cluster, kind, namespace or self.key.namespace, name)

    def finding(self, rule: str, severity: Severity, message: str) -> Finding:
        place = self.node.place(self.manifest)
        return Finding(rule, severity, self.node.name, str(self.key), message, *place)


class Tree:
    def __init__(self, nodes: Sequence[Node], provides: Sequence[str] = ()) -> None:
        self.nodes, self._provides = nodes, provides
        objects = (each for node in nodes for each in node.rendered.objects)
        crds = [each for each in objects if group_kind(each) == CRD]
        self._cluster_scoped = CLUSTER_SCOPED | {
            defined_by(crd) for crd in crds if text_at(crd, "spec", "scope") == "Cluster"
        }
        self.resources = [each for node in nodes for each in self._resources(node)]
        self._by_key: dict[tuple[str, Key], list[Resource]] = defaultdict(list)
        self._by_kind: dict[GroupKind, list[Resource]] = defaultdict(list)
        self.crds: dict[tuple[str, GroupKind], list[Resource]] = {}
        """By cluster, and the kind that they define."""
        for each in self.resources:
            self._by_key[each.group, each.key].append(each)
            self._by_kind[each.kind].append(each)
            if each.kind == CRD:
                self.crds.setdefault((each.key.cluster, defined_by(each.object)), []).append(each)

    def find(self, key: Key, group: str = "") -> list[Resource]:
        return self._by_key.get((group, key), [])

    def of_kind(self, group: str, *kinds: str) -> list[Resource]:
        return [each for kind in kinds for each in self._by_kind.get((group, kind), [])]

    def is_provided(self, name: Key | str) -> bool:
        """Whether the user has said that it is there before the tree is."""
        return any(matches(pattern, str(name).lower()) for pattern in self._provides)

    def unseen(self, cluster: str, namespace: str | None = None) -> list[Node]:
        """Applications that go there, and may be right, but could not be rendered here."""
        return [
            node
            for node in self.nodes
            if isinstance(node.failure, Unavailable) and node.cluster == cluster
            if namespace in (None, node.application.destination.namespace)
        ]

    def resource_of(
        self, node: Node, manifest: Manifest, moment: tuple[int, int] = (0, 0)
    ) -> Resource:
        (group, kind), metadata = group_kind(manifest.object), manifest.object["metadata"]
        namespace = text_at(metadata, "namespace") or node.application.destination.namespace
        namespace = "" if (group, kind) in self._cluster_scoped else namespace or "default"
        name = text_at(metadata, "name") or text_at(metadata, "generateName")
        return Resource(node, manifest, Key(node.cluster, kind, namespace, name), group, moment)

    def _resources(self, node: Node) -> Iterator[Resource]:
        manifests = {id(each.object): each for each in node.rendered.manifests}
        for step in hooks.plan(node.rendered.objects):
            if manifest := manifests.pop(id(step.object), None):
                yield self.resource_of(node, manifest, step.moment)
