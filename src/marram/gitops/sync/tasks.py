"""What one attempt at a sync has to do, in order. Planning touches nothing."""

from dataclasses import dataclass
from typing import Literal

from marram.gitops.applications import Application
from marram.gitops.hooks import has_option, is_hook, plan, wave
from marram.gitops.sync.comparison import Resource
from marram.gitops.sync.records import digest
from marram.gitops.sync.tracking import Ref, annotated, tracked
from marram.kube.objects import Object

ATTEMPT = "marram.internal/attempt"
PHASES = ("PreSync", "Sync", "PostSync", "SyncFail")
LAST = 1 << 62


@dataclass(frozen=True)
class Task:
    phase: str
    wave: int
    action: Literal["prune", "apply", "hook"]
    object: Object

    @property
    def ref(self) -> Ref:
        return Ref.of(self.object)

    @property
    def step(self) -> tuple[int, int, bool]:
        """Tasks of one step start together. A kind is served before its wave uses it."""
        prepares = self.ref.is_definition or self.ref.kind == "Namespace"
        return PHASES.index(self.phase), self.wave, self.action == "prune" or not prepares


@dataclass(frozen=True)
class Request:
    """An operation's `sync`, with the application's own options."""

    app: Application
    sync: Object

    @property
    def options(self) -> list[str]:
        return [*self.app.sync_policy.sync_options, *(self.sync.get("syncOptions") or ())]

    def has(self, option: str, object: Object | None = None) -> bool:
        """An object's own `NAME=false` overrules the application's `NAME=true`."""
        if object is None:
            return option in self.options
        overruled = has_option(object, option.replace("=true", "=false"))
        return (option in self.options and not overruled) or has_option(object, option)

    def forces(self, object: Object) -> bool:
        strategies = (self.sync.get("syncStrategy") or {}).values()
        return self.has("Force=true", object) or any(each.get("force") for each in strategies)

    def covers(self, ref: Ref) -> bool:
        chosen = [Ref.in_status(each) for each in self.sync.get("resources") or ()]
        return not chosen or any(
            (each.group, each.kind, each.name) == (ref.group, ref.kind, ref.name)
            and each.namespace in ("", ref.namespace)
            for each in chosen
        )

    @property
    def runs_hooks(self) -> bool:
        return not (self.sync.get("resources") or "apply" in (self.sync.get("syncStrategy") or {}))


def plan_tasks(
    request: Request, attempt: str, objects: list[Object], resources: list[Resource]
) -> list[Task]:
    synced = {each.ref for each in resources if each.status == "Synced"}
    skipped = synced if request.has("ApplyOutOfSyncOnly=true") else set()
    tasks = _prunes(request, resources)
    for index, (phase, number, object) in enumerate(
        (step.phase, step.wave, step.object) for step in plan(objects) if step.phase in PHASES
    ):
        if is_hook(object):
            if request.runs_hooks:
                hook = _hook(request.app, object, digest(attempt, phase, index))
                tasks.append(Task(phase, number, "hook", hook))
        elif request.covers(Ref.of(object)) and Ref.of(object) not in skipped:
            tasks.append(Task(phase, number, "apply", object))
    return sorted(tasks, key=lambda task: task.step)


def _hook(app: Application, object: Object, mark: str) -> Object:
    """The mark tells a controller that was killed that it has already started this one."""
    metadata = dict(object["metadata"])
    if prefix := metadata.pop("generateName", None):
        metadata["name"] = f"{prefix[:53]}{mark[:10]}"
    named = tracked(object | {"metadata": metadata}, app.name, app.destination.namespace)
    return annotated(named, {ATTEMPT: mark})


def _prunes(request: Request, resources: list[Resource]) -> list[Task]:
    """They take each other's waves, so what came last goes first."""
    extras = [
        r.live for r in resources if r.live and r.is_prunable(request.app) and request.covers(r.ref)
    ]
    waves = sorted({wave(each) for each in extras})
    swapped = dict(zip(waves, reversed(waves), strict=True))
    return [
        Task(
            "Sync", swapped[wave(each)] + LAST * request.has("PruneLast=true", each), "prune", each
        )
        for each in extras
        if request.sync.get("prune")
    ]
