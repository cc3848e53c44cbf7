"""Keeps each add-on's objects in its cluster, and reports on them.

Nothing is written to a cluster unless there is a new request, the manifests differ from those that
it last accepted, or a workload is gone.
"""

from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.eks.addon_upstream import UPSTREAM
from marram.cloud.eks.addons import Addon, AddonStatus, State, status_of
from marram.cloud.eks.records import Cluster, Issue
from marram.cloud.eks.updates import end_update, updates_in_progress
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.controllers.addon_apply import (
    Objects,
    Refusal,
    apply,
    is_webhook,
    lasting_paths,
    refusal_in,
    rehearse,
)
from marram.controllers.addon_charts import bundles_for, chart_objects, forget_other_renderings
from marram.controllers.addon_health import Health, observe, why_no_pod_runs
from marram.controllers.addon_objects import bind_identity, built_in_objects, digest
from marram.controllers.kube_clients import KubeClients, is_serving
from marram.images.cache import Cache
from marram.kube.objects import KubeError
from marram.reconcile.queue import SETTLED, Outcome

if TYPE_CHECKING:
    from marram.kube.client import KubeClient

# A new API server is ready a moment before it has its namespaces and its range of Services.
EAGER_PERIOD = timedelta(seconds=30)
EAGER_RETRY_SECONDS = 0.1
ROLLOUT_POLL_SECONDS = 0.5
RETRY_SECONDS = 5.0
HEALTHY_POLL_SECONDS = 15.0


def addon_reconcilers(
    database: Database, clients: KubeClients, blobs: Blobs, cache: Cache
) -> list[Reconciler]:
    async def reconcile(id: str) -> Outcome:
        tx = database.read()
        addon = tx.get(Addon, id)
        if addon is None or addon.deleting or not is_serving(tx, addon.cluster_id):
            return SETTLED
        try:
            return await _Pass(database, clients.of(addon.cluster_id), cache, addon).run()
        except (KubeError, Refusal) as error:
            return await database.transact(partial(_after_setback, seen=addon, error=error))

    return [Reconciler("addons", Addon, reconcile)]


class _Pass:
    def __init__(
        self, database: Database, client: "KubeClient", cache: Cache, addon: Addon
    ) -> None:
        self._database = database
        self._client = client
        self._cache = cache
        self._addon = addon
        self._status = status_of(database.read(), addon)
        self._cluster = database.read().require(Cluster, addon.cluster_id)

    async def run(self) -> Outcome:
        addon, status = self._addon, self._status
        if addon.leaving:
            return await self._remove()
        requested = status.serial != addon.serial
        if status.state.endswith("FAILED") and not requested:
            return SETTLED
        objects = await self._objects()
        if requested or status.applied != digest(objects):
            await self._install(objects, requested=requested)
        if not addon.managed:
            return SETTLED
        excuse = why_no_pod_runs(self._database.read(), self._cluster)
        try:
            health = await observe(self._client, objects, excuse)
        except KubeError as error:
            if error.status == 404:
                await self._note(applied=None)
            raise
        return await self._database.transact(lambda tx: _conclude(tx, addon, health))

    async def _objects(self) -> Objects:
        addon, database = self._addon, self._database
        if addon.settings.chart_id:
            objects = await chart_objects(database, self._client, self._cache, self._cluster, addon)
        else:
            objects = built_in_objects(database.read(), self._cluster, addon)
        bind_identity(database.read(), addon, objects)
        # Only now, since newer public roots are no reason to replace pods.
        return objects | (bundles_for(database.read(), objects) if addon.settings.chart_id else {})

    async def _install(self, objects: Objects, *, requested: bool) -> None:
        # Only a request may overrule what someone has set by hand, or fail over it.
        resolution = self._addon.resolution if requested else "PRESERVE"
        outgoing = self._status.paths if requested and self._changes_program() else ()
        if requested:
            await rehearse(self._client, objects, resolution, outgoing)
        lasting = lasting_paths(objects)
        paths = tuple(path for path in objects if path not in lasting)
        dropped = tuple(path for path in self._status.paths if path not in objects)
        await self._note(paths=paths + dropped)
        await apply(self._client, objects, resolution, outgoing)
        for path in dropped:
            await self._client.remove_at(path)
        await self._database.transact(lambda tx: _accept(tx, self._addon, digest(objects), paths))

    def _changes_program(self) -> bool:
        """Whether it moves between its built-in version and an upstream one, or failed to."""
        addon = self._addon
        if addon.name not in UPSTREAM or addon.fallback is None:
            return False
        return addon.fallback.version != addon.version or self._status.state == "UPDATE_FAILED"

    async def _remove(self) -> Outcome:
        # Webhooks first, or they could forbid the deletion of the rest once their pods had gone.
        for path in sorted(self._status.paths, key=is_webhook, reverse=True):
            await self._client.remove_at(path)

        def forget(tx: Transaction) -> None:
            if addon := tx.get(Addon, self._addon.id):
                tx.update(addon, deleting=True)

        await self._database.transact(forget)
        return SETTLED

    async def _note(self, **changes: Any) -> None:
        await self._database.transact(lambda tx: tx.update(status_of(tx, self._addon), **changes))


def _unchanged(tx: Transaction, seen: Addon) -> Addon | None:
    """The add-on, unless a later request has made this pass moot."""
    addon = tx.get(Addon, seen.id)
    return addon if addon and not addon.deleting and addon.serial == seen.serial else None


def _accept(tx: Transaction, seen: Addon, applied: str, paths: tuple[str, ...]) -> None:
    if (addon := _unchanged(tx, seen)) is None:
        return
    status = status_of(tx, addon)
    if status.serial != addon.serial:
        status = tx.update(status, serial=addon.serial, state="CREATING", issues=())
    tx.update(status, applied=applied, paths=paths, problem=None)
    forget_other_renderings(tx, tx.update(addon, fallback=None))


def _conclude(tx: Transaction, seen: Addon, health: Health) -> Outcome:
    if (addon := _unchanged(tx, seen)) is None:
        return SETTLED
    status = tx.update(status_of(tx, addon), issues=health.issues, problem=None)
    waiting_for = " ".join([f"the pods of {addon.name}.", *(i.message for i in health.issues)])
    if not health.sound and status.state == "CREATING" and now() < addon.deadline:
        return Outcome(waiting_for, ROLLOUT_POLL_SECONDS)
    _enter(tx, addon, status, "ACTIVE" if health.sound else "DEGRADED")
    for update in updates_in_progress(tx, addon):
        if health.sound:
            end_update(tx, update, "Successful")
        else:
            end_update(tx, update, "Failed", health.issues)
    if health.sound:
        return Outcome(again_in=HEALTHY_POLL_SECONDS)
    return Outcome(waiting_for, RETRY_SECONDS)


def _enter(tx: Transaction, addon: Addon, status: AddonStatus, state: State) -> None:
    was_new = status.state == "CREATING" and not updates_in_progress(tx, addon)
    tx.update(status, state=state, creation_ended=now() if was_new else status.creation_ended)


def _after_setback(tx: Transaction, seen: Addon, error: KubeError | Refusal) -> Outcome:
    if (addon := _unchanged(tx, seen)) is None:
        return SETTLED
    status = status_of(tx, addon)
    if addon.managed and not addon.leaving and status.serial != addon.serial:
        if refusal := error if isinstance(error, Refusal) else refusal_in(error):
            return _fail(tx, addon, refusal.issue)
        if now() >= addon.deadline:
            return _fail(tx, addon, Issue("ClusterUnreachable", str(error)))
    state = "DEGRADED" if status.state == "ACTIVE" else status.state
    tx.update(status, state=state, problem=str(error))
    eager = now() < (addon.modified or addon.created) + EAGER_PERIOD
    delay = EAGER_RETRY_SECONDS if eager else RETRY_SECONDS
    return Outcome(f"the cluster to accept {addon.name}. {error}", delay)


def _fail(tx: Transaction, addon: Addon, cause: Issue) -> Outcome:
    updates = updates_in_progress(tx, addon)
    status = tx.update(status_of(tx, addon), serial=addon.serial, issues=(cause,), problem=None)
    _enter(tx, addon, status, "UPDATE_FAILED" if updates else "CREATE_FAILED")
    for update in updates:
        end_update(tx, update, "Failed", (cause,))
    if old := addon.fallback:
        tx.update(addon, version=old.version, settings=old.settings, fallback=None)
    return SETTLED
