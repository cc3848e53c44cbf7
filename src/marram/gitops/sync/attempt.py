"""Takes one attempt at a sync as far as it can go without waiting.

All that it remembers is `syncResult.resources`, which has an entry for each task that has started.
A task that was started and not yet written there is safe to start again.
"""

from dataclasses import dataclass
from itertools import groupby

from marram.gitops.data import annotation, at, list_at
from marram.gitops.hooks import delete_policies
from marram.gitops.kinds import defined_by
from marram.gitops.sync.cluster import Cluster, is_refusal, several, words_of
from marram.gitops.sync.differences import with_ignored_fields
from marram.gitops.sync.health import HEALTHY, Health, health_of, own_health
from marram.gitops.sync.operation import state_of
from marram.gitops.sync.placing import without_bookkeeping
from marram.gitops.sync.records import Record
from marram.gitops.sync.tasks import ATTEMPT, Request, Task
from marram.gitops.sync.tracking import Ref
from marram.kube.finalizers import is_deleting
from marram.kube.objects import KubeError, Object, path_of

TTL = "ttlSecondsAfterFinished"
DISCOVERY_SECONDS = 0.5


@dataclass(frozen=True)
class Waiting:
    reason: str
    again_in: float | None = None


@dataclass(frozen=True)
class Ended:
    failure: str = ""


def is_unfinished(hook: Object) -> bool:
    return (own_health(hook) or HEALTHY).status not in ("Healthy", "Degraded")


class Attempt:
    def __init__(
        self, cluster: Cluster, record: Record, request: Request, tasks: list[Task]
    ) -> None:
        self._cluster = cluster
        self._record = record
        self._request = request
        self._tasks = {(task.ref, task.phase): task for task in tasks}
        self._results: list[Object] = state_of(record)["syncResult"].setdefault("resources", [])

    async def advance(self) -> Waiting | Ended:
        while True:
            await several(map(self._observe, self._awaited()))
            if awaited := self._awaited():
                first, more = awaited[0], len(awaited) - 1
                what = f"the {first['hookType']} hook " if "hookType" in first else ""
                others = f" and {more} more" if more else ""
                return Waiting(f"{what}{Ref.in_status(first)}{others}. {first['message']}")
            if not (pending := self._pending()):
                return await self._finish()
            if waiting := await self._start([t for t in pending if t.step == pending[0].step]):
                return waiting
            await self._record.save()

    def _failures(self) -> list[Object]:
        return [each for each in self._results if each["hookPhase"] in ("Failed", "Error")]

    def _pending(self) -> list[Task]:
        started, failed = set(map(_key, self._results)), bool(self._failures())
        return [
            task
            for key, task in self._tasks.items()
            if key not in started and (task.phase == "SyncFail") == failed
        ]

    def _awaited(self) -> list[Object]:
        """Health is awaited only for the sake of a later step."""
        running = [each for each in self._results if each["hookPhase"] == "Running"]
        if self._failures():
            return [each for each in running if "hookType" in each]
        if self._pending():
            return running
        return [each for each in running if each["status"] == "Pruned" or "hookType" in each]

    async def _observe(self, result: Object) -> None:
        live = await self._cluster.find(Ref.in_status(result))
        if result["status"] == "Pruned":
            held = live and is_deleting(live)
            by = ", ".join(live["metadata"].get("finalizers", ())) if live else ""
            _settle(
                result, Health("Progressing", f"It is being deleted. {by}") if held else HEALTHY
            )
        elif "hookType" in result:
            task = self._tasks.get(_key(result))
            if live and task and _is_started(task, live):
                _settle(result, own_health(live))
            else:
                result.update(hookPhase="Error", message="The hook vanished before it finished.")
        elif live:
            _settle(result, health_of(live))
        else:
            self._results.remove(result)

    async def _start(self, step: list[Task]) -> Waiting | None:
        for waiting in await several(self._clear_way(task) for task in step):
            if waiting:
                return waiting
        failures = len(self._failures())
        for _, alike in groupby(step, lambda task: (task.action, task.ref.kind)):
            await several(map(self._run, alike))
            if len(self._failures()) > failures:
                break
        return None

    async def _clear_way(self, task: Task) -> Waiting | None:
        ref = task.ref
        if task.action != "prune" and not self._cluster.serves(ref):
            await self._cluster.discover()
            if not self._cluster.serves(ref) and self._has_just_defined(task):
                return Waiting(f"the cluster to serve {ref.kind}.", DISCOVERY_SECONDS)
        if task.action != "hook":
            return None
        live = await self._cluster.find(ref)
        if live is None or _is_started(task, live):
            return None
        if is_unfinished(live) and not is_deleting(live):
            return Waiting(f"the hook {ref} of an earlier sync to finish.")
        if "BeforeHookCreation" in delete_policies(task.object):
            await self._cluster.discard(live)
            live = await self._cluster.find(ref)
        if live and is_deleting(live):
            return Waiting(f"the hook {ref} of an earlier sync to be deleted.")
        return None

    def _has_just_defined(self, user: Task) -> bool:
        """Discovery shows a kind a moment after its definition is established."""
        definitions = (each.object for each in self._tasks.values() if each.ref.is_definition)
        return any(
            at(version, "name") == user.ref.version and at(version, "served")
            for each in definitions
            if defined_by(each) == (user.ref.group, user.ref.kind)
            for version in list_at(each, "spec", "versions")
        )

    async def _run(self, task: Task) -> None:
        result = task.ref.as_status() | {"syncPhase": task.phase, "status": "Synced"}
        if task.action == "hook":
            result["hookType"] = task.phase
        try:
            if task.action == "prune":
                await self._cluster.discard(task.object, self._propagation())
                result |= {"status": "Pruned", "hookPhase": "Running", "message": ""}
            else:
                health = own_health(await self._write(task))
                # What is Degraded as it is applied may be mended by that very change.
                result |= {"hookPhase": "Running" if health else "Succeeded", "message": ""}
        except KubeError as error:
            if not is_refusal(error):
                raise
            result |= {"status": "SyncFailed", "hookPhase": "Failed", "message": words_of(error)}
        self._results.append(result)

    def _propagation(self) -> str:
        named = (each for each in ("background", "orphan") if self._has_policy(each))
        return next(named, "foreground").capitalize()

    def _has_policy(self, name: str) -> bool:
        return self._request.has(f"PrunePropagationPolicy={name}")

    async def _write(self, task: Task) -> Object:
        cluster, request, wanted = self._cluster, self._request, task.object
        if task.action == "hook":
            live = await cluster.find(task.ref)
            adopted = live if live and _is_started(task, live) else None
            return adopted or await cluster.put(_without_ttl(wanted))
        replaces, forces = request.has("Replace=true", wanted), request.forces(wanted)
        respects = request.has("RespectIgnoreDifferences=true")
        if not (replaces or forces or respects) or (live := await cluster.find(task.ref)) is None:
            return await cluster.put(wanted)
        if respects:
            wanted = without_bookkeeping(await with_ignored_fields(request.app, wanted, live))
            # Or a value that was changed just now would be put back.
            wanted["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"]
        # Making one of these anew would delete all that is in it.
        forces = forces and not (task.ref.is_definition or task.ref.kind == "Namespace")
        if not (replaces and forces):
            try:
                return await (cluster.replace(wanted, live) if replaces else cluster.put(wanted))
            except KubeError as error:
                if not (forces and error.status == 422 and "immutable" in str(error)):
                    raise
        await cluster.discard(live)
        return await cluster.put(without_bookkeeping(wanted))

    async def _finish(self) -> Ended:
        # Written first, or a hook that is deleted here would seem to have vanished.
        await self._record.save()
        await several(self._release(each) for each in self._results if "hookType" in each)
        failures = [f"{Ref.in_status(each)}: {each['message']}" for each in self._failures()]
        return Ended(" ".join(f"{each.rstrip('. ')}." for each in failures[:3]))

    async def _release(self, result: Object) -> None:
        task, live = self._tasks.get(_key(result)), await self._cluster.find(Ref.in_status(result))
        if not (task and live and _is_started(task, live)):
            return
        policy = "HookSucceeded" if result["hookPhase"] == "Succeeded" else "HookFailed"
        if policy in delete_policies(task.object):
            await self._cluster.discard(live)
        elif _without_ttl(task.object) != task.object:
            await self._cluster.patch(path_of(live), {"spec": {TTL: task.object["spec"][TTL]}})


def _key(result: Object) -> tuple[Ref, str]:
    return Ref.in_status(result), result["syncPhase"]


def _is_started(task: Task, live: Object) -> bool:
    return annotation(live, ATTEMPT) == annotation(task.object, ATTEMPT)


def _settle(result: Object, health: Health | None) -> None:
    status, message = health or HEALTHY
    phase = {"Healthy": "Succeeded", "Degraded": "Failed"}.get(status, "Running")
    result.update(hookPhase=phase, message=message.strip())


def _without_ttl(hook: Object) -> Object:
    """A Job is given its time to live once its end has been seen, or it could go before that."""
    if hook["kind"] != "Job" or not isinstance(hook.get("spec"), dict):
        return hook
    return hook | {"spec": {key: value for key, value in hook["spec"].items() if key != TTL}}
