"""A tree of applications as their statuses show it, with the reason for each that is not up.

It reads only Argo CD's own fields, so it shows either controller's work.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from marram.gitops.data import annotation, at, list_at, text_at
from marram.gitops.sync import application_set, records
from marram.gitops.sync.health import own_health
from marram.gitops.sync.tracking import Ref
from marram.kube.objects import Object

State = Literal["up", "coming", "failed"]
"""An application that has failed stays so until someone changes something."""

REFRESH = {"Application": records.REFRESH, "ApplicationSet": application_set.REFRESH}

MAX_LEVELS = 32
"""Of a tree in a forest. What is deeper starts another."""

_SOUND = ("", "Healthy", "Suspended")
_UNREAD = "Waiting for the controller to read it."


@dataclass
class Node:
    object: Object = field(repr=False)
    sync: str
    health: str
    state: State
    reason: str
    children: list["Node"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return str(self.object["metadata"]["name"])

    def walk(self, depth: int = 0) -> Iterator[tuple[int, "Node"]]:
        yield depth, self
        for child in self.children:
            yield from child.walk(depth + 1)


def tree_of(root: Object, objects: list[Object], warnings: list[Object]) -> Node:
    """`objects` are the Applications and ApplicationSets, and `warnings` the cluster's Events."""
    unplaced = {Ref.of(each): each for each in objects}
    return _grow(unplaced.pop(Ref.of(root), root), unplaced, warnings, len(objects))


def forest_of(objects: list[Object], warnings: list[Object]) -> list[Node]:
    """Every one of them once. A root is one that no other made, or else one of a ring."""
    unplaced = {Ref.of(each): each for each in objects}
    made = {child for ref, each in unplaced.items() for child in _made_by(each) if child != ref}
    roots = sorted(unplaced, key=lambda ref: (ref in made, ref.name))
    return [_grow(unplaced.pop(r), unplaced, warnings, MAX_LEVELS) for r in roots if r in unplaced]


def _grow(object: Object, unplaced: dict[Ref, Object], warnings: list[Object], levels: int) -> Node:
    """Takes that many levels below it out of `unplaced`."""
    is_set = object["kind"] == "ApplicationSet"
    node = _set_node(object) if is_set else _application_node(object, warnings)
    if annotation(object, REFRESH[object["kind"]]):
        node.state, node.reason = "coming", _UNREAD
    children = [unplaced.pop(ref) for ref in _made_by(object) if levels and ref in unplaced]
    node.children = [_grow(each, unplaced, warnings, levels - 1) for each in children]
    return node


def _made_by(object: Object) -> list[Ref]:
    return [Ref.in_status(each) for each in list_at(object, "status", "resources")]


def is_automated(application: Object) -> bool:
    automated = at(application, "spec", "syncPolicy", "automated")
    return automated is not None and at(automated, "enabled") is not False


def has_failed(application: Object) -> bool:
    phase = text_at(application, "status", "operationState", "phase")
    return phase in ("Failed", "Error") and not application.get("operation")


def _set_node(object: Object) -> Node:
    health, message = own_health(object) or ("Unknown", "")
    states: dict[str, State] = {"Healthy": "up", "Degraded": "failed"}
    return Node(object, "", health, states.get(health, "coming"), message)


def _application_node(object: Object, warnings: list[Object]) -> Node:
    sync, health = (text_at(object, "status", key, "status") for key in ("sync", "health"))
    return Node(object, sync or "Unknown", health or "Unknown", *_verdict(object, warnings))


def _verdict(object: Object, warnings: list[Object]) -> tuple[State, str]:
    status = object.get("status") or {}
    conditions = list_at(status, "conditions")
    if errors := [each for each in conditions if each["type"].endswith("Error")]:
        # A repository may come within reach, and Argo CD reports a failed sync while it retries.
        lasting = errors[0]["type"] != "ComparisonError" and not object.get("operation")
        return "failed" if lasting else "coming", errors[0]["message"]
    operation, resources = status.get("operationState") or {}, list_at(status, "resources")
    if object.get("operation") or operation.get("phase") in ("Running", "Terminating"):
        started = list_at(operation, "syncResult", "resources")
        running = [each for each in started if each.get("hookPhase") == "Running"]
        return "coming", f"{operation.get('message') or 'Syncing.'}{_warning(running, warnings)}"
    if has_failed(object):
        return "failed", f"Its last sync failed: {operation.get('message')}"
    if text_at(status, "sync", "status") != "Synced":
        return _out_of_sync(
            object, [each for each in resources if each.get("status") == "OutOfSync"]
        )
    ailing = [r for r in resources if text_at(r, "health", "status") not in _SOUND]
    if ailing:
        word, message = (text_at(ailing[0], "health", key) for key in ("status", "message"))
        cause = f"{Ref.in_status(ailing[0])} is {word}. {message}".strip()
        return "coming", cause + _warning(ailing, warnings)
    sound = text_at(status, "health", "status") in _SOUND
    return "up" if sound else "coming", " ".join(each["message"] for each in conditions[:2])


def _out_of_sync(object: Object, differing: list[Object]) -> tuple[State, str]:
    if not differing:
        return "coming", _UNREAD
    if not is_automated(object):
        return "up", "It has no automated sync policy, so it is left as it is."
    first, policy = Ref.in_status(differing[0]), object["spec"]["syncPolicy"]["automated"]
    if all(each.get("requiresPruning") for each in differing):
        state: State = "coming" if policy.get("prune") else "failed"
        return state, f"{first} has left the repository, and has not been pruned."
    return "coming", f"{first} differs from the repository."


def _warning(entries: list[Object], warnings: list[Object]) -> str:
    """The latest about one of these objects, or about a pod or a claim named after one."""
    refs = [Ref.in_status(each) for each in entries]
    about = [
        each
        for each in warnings
        for subject in [each["involvedObject"]]
        if any(
            subject.get("namespace", "") == ref.namespace
            and f"-{ref.name}-" in f"-{subject.get('name')}-"
            for ref in refs
        )
    ]
    if not about:
        return ""
    latest = max(about, key=lambda each: each.get("lastTimestamp") or each.get("eventTime") or "")
    subject = latest["involvedObject"]
    return f" {subject['kind']} {subject['name']}: {latest.get('message', '')}"
