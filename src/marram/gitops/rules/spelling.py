"""Slips in what Argo CD reads. It passes over most of them without a word."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from msgspec import inspect

from marram.gitops import hooks
from marram.gitops.applications import Application, is_application
from marram.gitops.data import annotation, at, dotted, list_at, mapping_at
from marram.gitops.findings import Finding
from marram.gitops.tree import Tree

# Argo CD has these too, and neither rendering nor syncing reads them.
_UNREAD = {
    "Application": ("info", "revisionHistoryLimit", "sourceHydrator"),
    "Source": ("name",),
    "DirectoryOptions": ("jsonnet",),
    "KustomizeOptions": ("kubeVersion", "apiVersions"),
    "Retry": ("refresh",),
}
_HOOKS = (*hooks.PHASES, "Skip")
_SPEC = inspect.type_info(Application)


def unknown_application_fields(tree: Tree) -> Iterator[Finding]:
    """A tree that has Argo CD's CRD is judged by that instead."""
    for resource in tree.resources:
        if is_application(resource.object) and ("", resource.kind) not in tree.crds:
            for cause in _unknown(at(resource.object, "spec"), _SPEC, ("spec",)):
                yield resource.finding("schema", "warning", cause)


def _unknown(value: Any, kind: inspect.Type, path: tuple[str | int, ...]) -> Iterator[str]:
    if isinstance(kind, inspect.UnionType):
        kind = kind.types[0]
    if isinstance(kind, inspect.VarTupleType):
        for index, each in enumerate(list_at(value)):
            yield from _unknown(each, kind.item_type, (*path, index))
    if not isinstance(kind, inspect.StructType):
        return
    fields = {each.encode_name: each.type for each in kind.fields}
    fields |= dict.fromkeys(_UNREAD.get(kind.cls.__name__, ()), inspect.AnyType())
    if isinstance(sources := fields.get("sources"), inspect.VarTupleType):
        fields["source"] = sources.item_type
    for name, each in mapping_at(value).items():
        if name in fields:
            yield from _unknown(each, fields[name], (*path, name))
        else:
            alike = get_close_matches(name, fields, 1, 0.75)
            fix = f"Write {alike[0]}." if alike else "Move it, or remove it."
            yield f"Argo CD 3.0 has no field {dotted((*path, name))}, so it does nothing. {fix}"


def misspelt_metadata(tree: Tree) -> Iterator[Finding]:
    for resource in tree.resources:
        for member in ("annotations", "labels"):
            for name, value in mapping_at(resource.object, "metadata", member).items():
                if not isinstance(value, str | None):
                    message = f"Its {member[:-1]} {name} is not a string. Put the value in quotes."
                    yield resource.finding("schema", "error", message)
        wave = annotation(resource.object, hooks.WAVE)
        if wave and not hooks.INTEGER.fullmatch(wave):
            message = f"Its sync-wave {wave!r} is passed over. Make it a whole number."
            yield resource.finding("schema", "warning", message)


def misspelt_hooks(tree: Tree) -> Iterator[Finding]:
    """A hook of no known phase is never applied, so it is not among the tree's resources."""
    for node in tree.nodes:
        for manifest in node.rendered.manifests:
            for name in hooks.listed(manifest.object, hooks.HOOK):
                if name not in _HOOKS:
                    resource = tree.resource_of(node, manifest)
                    message = f"It never runs as a {name!r} hook. Name one of {', '.join(_HOOKS)}."
                    yield resource.finding("hook-policy", "warning", message)
