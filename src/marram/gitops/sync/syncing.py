"""A running operation: what must hold before an attempt starts, and what follows its end."""

from collections.abc import Iterator
from dataclasses import dataclass

from marram.gitops.applications import Application
from marram.gitops.projects import refusal_of
from marram.gitops.sync import operation
from marram.gitops.sync.attempt import Attempt, Ended, Waiting
from marram.gitops.sync.cluster import is_refusal, unserved, words_of
from marram.gitops.sync.comparison import Resource, shared_with_others
from marram.gitops.sync.context import Context
from marram.gitops.sync.operation import Target
from marram.gitops.sync.placing import own_kinds
from marram.gitops.sync.records import Record, digest
from marram.gitops.sync.tasks import Request, Task, plan_tasks
from marram.gitops.sync.tracking import Ref
from marram.kube.objects import KubeError, Object, manifest
from marram.reconcile.queue import Outcome

RETRY_SECONDS = 2.0
NAMESPACE_MANAGER = "marram-sync-namespace"
"""Not the usual one, which would undo the application's own manifest of that namespace."""


@dataclass(frozen=True)
class Sync:
    context: Context
    record: Record
    app: Application
    project: Object
    target: Target
    objects: list[Object]
    resources: list[Resource]

    async def advance(self) -> Outcome:
        record, state = self.record, operation.state_of(self.record)
        if seconds := operation.seconds_until_retry(record):
            return Outcome(state["message"], seconds)
        try:
            result = await self._attempt(state)
        except KubeError as error:
            if error.status == 409:
                raise
            result = Waiting(f"the API server. {error}", RETRY_SECONDS)
        if isinstance(result, Waiting):
            state["message"] = f"Waiting for {result.reason}".strip()
            await record.save()
            return Outcome(result.reason, result.again_in)
        if result.failure:
            operation.fail_attempt(record, result.failure)
        else:
            operation.succeed(record, self.target)
        await record.save()
        events = self.context.events
        revisions = ", ".join(self.target.revisions)
        if result.failure:
            await events.warn(record.object, "SyncFailed", f"At {revisions}: {result.failure}")
        else:
            await events.normal(record.object, "OperationCompleted", f"Synced to {revisions}.")
        return Outcome(again_in=0)

    async def _attempt(self, state: Object) -> Waiting | Ended:
        request = Request(self.app, state["operation"]["sync"])
        id = digest(operation.note_of(state, operation.RUN), state.get("retryCount", 0))
        tasks = plan_tasks(request, id, self.objects, self.resources)
        if not state["syncResult"].get("resources"):
            faults = list(dict.fromkeys(self._faults(request, tasks)))
            if fault := " ".join(faults[:3]) or await self._make_namespace(request):
                return Ended(fault)
        return await Attempt(self.context.cluster, self.record, request, tasks).advance()

    def _faults(self, request: Request, tasks: list[Task]) -> Iterator[str]:
        """With any of these, nothing is applied."""
        defined = own_kinds(self.objects)
        for task in (each for each in tasks if each.action != "prune"):
            ref, object = task.ref, task.object
            if refusal := refusal_of(self.project, self.app, object, bool(ref.namespace)):
                yield f"{ref}: {refusal}"
            expected = request.has("SkipDryRunOnMissingResource=true", object)
            if not (
                self.context.cluster.serves(ref) or expected or (ref.group, ref.kind) in defined
            ):
                yield unserved(object)
        if request.has("FailOnSharedResource=true"):
            yield from shared_with_others(self.app, self.resources)

    async def _make_namespace(self, request: Request) -> str | None:
        """It is nobody's, so it is never pruned."""
        cluster, name = self.context.cluster, self.app.destination.namespace
        if not (name and request.has("CreateNamespace=true")):
            return None
        namespace, metadata = manifest("v1", "Namespace", name), self.target.namespace_metadata
        try:
            live = await cluster.find(Ref.of(namespace))
            entries = live["metadata"].get("managedFields", ()) if live else ()
            if live and not metadata and all(e["manager"] != NAMESPACE_MANAGER for e in entries):
                return None
            if refusal := refusal_of(self.project, self.app, namespace, False):
                return refusal
            namespace["metadata"] = (metadata or {}) | namespace["metadata"]
            await cluster.put(namespace, manager=NAMESPACE_MANAGER)
        except KubeError as error:
            if not is_refusal(error):
                raise
            return f"The namespace {name} cannot be made: {words_of(error)}"
        return None
