"""Faults in how objects are applied and owned."""

from collections.abc import Iterator

from marram.gitops import hooks
from marram.gitops.data import differences, dotted, text_at
from marram.gitops.findings import Finding, some
from marram.gitops.tree import Resource, Tree

MAX_ANNOTATION_BYTES = 256 << 10


def hooks_without_policy(tree: Tree) -> Iterator[Finding]:
    for resource in tree.of_kind("batch", "Job") + tree.of_kind("", "Pod"):
        if hooks.is_hook(resource.object) and not hooks.stated_delete_policies(resource.object):
            message = (
                f"This {hooks.PHASES[resource.moment[0]]} hook has no delete policy. Applications "
                "have been seen to wait at such a hook for ever, for no known cause. Give it, "
                "and any hooks that it uses, the annotation "
                "`argocd.argoproj.io/hook-delete-policy: HookSucceeded` (for Helm, "
                "`helm.sh/hook-delete-policy: hook-succeeded`)."
            )
            yield resource.finding("hook-policy", "warning", message)


def shared_objects(tree: Tree) -> Iterator[Finding]:
    for resource in tree.resources:
        copies = tree.find(resource.key, resource.group)
        owners = list(dict.fromkeys(each.node for each in copies))
        if (
            resource is copies[-1]
            and len(owners) > 1
            and text_at(resource.object, "metadata", "name")
        ):
            differs = any(_content(each) != _content(resource) for each in copies)
            harm = "Each has it differently, and undoes the other's sync"
            if not differs:
                harm = "They will take it from each other, and either may prune it"
            message = f"It is in {some(each.name for each in owners)}. {harm}. Keep it in one."
            yield resource.finding("shared-object", "error" if differs else "warning", message)


def _content(resource: Resource) -> dict[str, object]:
    return {key: value for key, value in resource.object.items() if key != "metadata"}


def is_server_side(resource: Resource) -> bool:
    is_exempt = hooks.has_option(resource.object, "ServerSideApply=false")
    return resource.has_option("ServerSideApply=true") and not is_exempt


def large_objects(tree: Tree) -> Iterator[Finding]:
    for resource in tree.resources:
        is_safe = is_server_side(resource) or resource.has_option("Replace=true")
        if not is_safe and len(resource.json) > MAX_ANNOTATION_BYTES:
            message = (
                f"It is {len(resource.json) >> 10} KiB. Client-side apply copies it into an "
                "annotation, which holds 256 KiB. Add ServerSideApply=true to the syncOptions."
            )
            yield resource.finding("too-large", "error", message)


def unstable_objects(tree: Tree) -> Iterator[Finding]:
    """A hook is never compared with its manifest, so it may vary."""
    for resource in tree.resources:
        node = resource.node
        if (
            not node.again
            or hooks.is_hook(resource.object)
            or resource.object in node.again.objects
        ):
            continue
        name = (resource.key.kind, resource.key.name)
        again = [
            o for o in node.again.objects if (o["kind"], text_at(o, "metadata", "name")) == name
        ]
        paths = differences(resource.object, again[0]) if again else [("metadata", "name")]
        if varying := [dotted(path) for path in paths if not _is_ignored(resource, path)]:
            message = (
                f"Each render makes {some(varying)} anew, so the application never stays in sync. "
                "Give the chart fixed values for that, or list it in ignoreDifferences."
            )
            yield resource.finding("unstable-render", "warning", message)


def _is_ignored(resource: Resource, path: tuple[str | int, ...]) -> bool:
    """A jq expression is taken on trust."""
    pointer = "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)
    return any(
        each.jq_path_expressions
        or any(f"{pointer}/".startswith(f"{p}/") for p in each.json_pointers)
        for each in resource.node.application.ignore_differences
        if each.covers(*resource.kind, resource.key.namespace, resource.key.name)
    )
