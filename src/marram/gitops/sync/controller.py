"""Which pass looks after each kind, and what wakes it. Only repositories are polled."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import structlog

from marram.gitops.data import annotation
from marram.gitops.rendering import Renderer
from marram.gitops.sync import checkouts, counterpart, definitions
from marram.gitops.sync.application import keep_application
from marram.gitops.sync.application_set import keep_set, set_of
from marram.gitops.sync.cluster import Cluster
from marram.gitops.sync.comparison import Comparer
from marram.gitops.sync.context import Context
from marram.gitops.sync.definitions import DEFAULT_PROJECT, NAMESPACE
from marram.gitops.sync.deletion import delete_application
from marram.gitops.sync.operation import seconds_in
from marram.gitops.sync.placing import without_bookkeeping
from marram.gitops.sync.records import Record
from marram.gitops.sync.sources import CONFIG_MAPS, REPOSITORY_SECRETS, Sources
from marram.gitops.sync.unsupported import POLL_SETTING
from marram.gitops.sync.watches import Watches
from marram.kube.events import Events
from marram.kube.finalizers import is_deleting
from marram.kube.mirror import Mirror
from marram.kube.objects import KubeError, Object, key_of, path_of
from marram.reconcile.queue import SETTLED, Outcome, WorkQueue

POLL_SECONDS = 180.0
RETRY_SECONDS = 1.0
SKIP = "argocd.argoproj.io/skip-reconcile"

Listener = Callable[[Object | None, Object | None], None]

log = structlog.get_logger()


class Controller:
    def __init__(self, cluster: Cluster, renderer: Renderer, copies: Path) -> None:
        self.started = asyncio.Event()
        self._cluster = cluster
        self._mirrors: list[Mirror] = []
        self._comparers: dict[str, Comparer] = {}
        self._argo_cd: Object | None = None
        self._applications = self._queue("applications", self._keep_application)
        self._sets = self._queue("application sets", self._keep_set)
        self._chores = WorkQueue("chores", self._do_chore)
        self._context = Context(
            cluster,
            Watches(cluster, lambda name: self._applications.wake(f"{NAMESPACE}/{name}")),
            Sources(cluster, renderer, copies),
            Events(cluster, definitions.ADDON),
            applications=self._mirror(definitions.APPLICATIONS, self._application_changed),
            projects=self._mirror(definitions.PROJECTS, self._project_changed),
            config_maps=self._mirror(CONFIG_MAPS, self._config_map_changed),
        )
        self._all_sets = self._mirror(definitions.APPLICATION_SETS, self._set_changed)
        self._theirs = [
            self._mirror(each, self._theirs_changed) for each in counterpart.CONTROLLERS
        ]
        for collection in (REPOSITORY_SECRETS, checkouts.COPIES):
            self._mirror(collection, lambda *_: self._chores.wake("poll"))

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for mirror in self._mirrors:
                    tasks.create_task(mirror.run())
                for mirror in self._mirrors:
                    await mirror.listed.wait()
                self._chores.wake("poll")
        finally:
            for queue in (self._chores, self._applications, self._sets):
                await queue.close()
            self._context.watches.close()

    def _mirror(self, collection: str, listener: Listener) -> Mirror:
        self._mirrors.append(Mirror(self._cluster, collection, listener))
        return self._mirrors[-1]

    def _queue(self, name: str, keep: Callable[[str], Awaitable[Outcome]]) -> WorkQueue:
        async def reconcile(key: str) -> Outcome:
            await self.started.wait()
            try:
                return SETTLED if self._argo_cd else await keep(key)
            except KubeError as error:
                lost_race = error.status in (404, 409)
                return Outcome("" if lost_race else f"a retry. {error}", RETRY_SECONDS)

        return WorkQueue(name, reconcile)

    async def _current(self, mirror: Mirror, key: str) -> Object | None:
        """A watch may not yet show what the last pass wrote."""
        return (
            await self._cluster.get(path_of(mirror.objects[key])) if key in mirror.objects else None
        )

    async def _keep_application(self, key: str) -> Outcome:
        context = self._context
        if (object := await self._current(context.applications, key)) is None:
            self._comparers.pop(key, None)
            context.sources.forget(key)
            context.watches.forget(key.removeprefix(f"{NAMESPACE}/"))
            return SETTLED
        if annotation(object, SKIP) == "true":
            return SETTLED
        record = Record(self._cluster, object)
        if is_deleting(object):
            return await delete_application(context, record)
        comparer = self._comparers.setdefault(key, Comparer(self._cluster, context.watches))
        return await keep_application(context, comparer, record)

    async def _keep_set(self, key: str) -> Outcome:
        object = await self._current(self._all_sets, key)
        if object is None or is_deleting(object):
            self._context.sources.forget(f"set {key}")
            return SETTLED
        return await keep_set(self._context, object)

    async def _do_chore(self, name: str) -> Outcome:
        if name == "hand over":
            if self._argo_cd and not annotation(self._argo_cd, counterpart.TOOK_OVER):
                mark = {"metadata": {"annotations": {counterpart.TOOK_OVER: "true"}}}
                await self._cluster.patch(path_of(self._argo_cd), mark)
            return SETTLED
        context = self._context
        if not all(mirror.listed.is_set() for mirror in self._mirrors):
            return SETTLED
        await self._cluster.discover()
        context.watches.drop_unserved()
        if not self._argo_cd and key_of(DEFAULT_PROJECT) not in context.projects.objects:
            with suppress(KubeError):
                await self._cluster.create(definitions.PROJECTS, DEFAULT_PROJECT)
        context.sources.expire()
        self.started.set()
        self._wake_all()
        seconds = seconds_in(context.settings.get(POLL_SETTING))
        if seconds == 0:
            return SETTLED
        return Outcome(again_in=max(seconds or POLL_SECONDS, 1))

    def _wake_all(self) -> None:
        for key in self._context.applications.objects:
            self._applications.wake(key)
        for key in self._all_sets.objects:
            self._sets.wake(key)

    def _application_changed(self, before: Object | None, after: Object | None) -> None:
        object = after or before or {}
        phase = object.get("status", {}).get("operationState", {}).get("phase")
        if phase == "Terminating" or _is_news(before, after):
            self._applications.wake(key_of(object))
        if (owner := set_of(object)) and _is_news(before, after, "operation"):
            self._sets.wake(f"{object['metadata']['namespace']}/{owner}")

    def _set_changed(self, before: Object | None, after: Object | None) -> None:
        if _is_news(before, after):
            self._sets.wake(key_of(after or before or {}))

    def _project_changed(self, before: Object | None, after: Object | None) -> None:
        if after is None:
            self._chores.wake("poll")
        self._wake_all()

    def _config_map_changed(self, before: Object | None, after: Object | None) -> None:
        if (after or before or {})["metadata"]["name"].startswith("argocd-"):
            self._chores.wake("poll")

    def _theirs_changed(self, *_: Object | None) -> None:
        workloads = (each for mirror in self._theirs for each in mirror.objects.values())
        before, self._argo_cd = self._argo_cd, counterpart.running_argo_cd(workloads)
        if self._argo_cd and not before:
            log.info("standing down", argo_cd=key_of(self._argo_cd))
            self._context.watches.close()
            self._chores.wake("hand over")
        elif before and not self._argo_cd:
            log.info("resuming, since Argo CD is gone")
            self._chores.wake("poll")


def _is_news(before: Object | None, after: Object | None, *aside: str) -> bool:
    if before is None or after is None:
        return True
    blank = dict.fromkeys(aside)
    return without_bookkeeping(before) | blank != without_bookkeeping(after) | blank
