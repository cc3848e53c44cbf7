"""Which pass looks after each kind of object, and what wakes it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass

import structlog

from marram.guest.csi.controller import counterparts
from marram.guest.csi.controller.attaching import attach_or_detach
from marram.guest.csi.controller.context import SETBACKS, SNAPSHOTS, Context, is_race
from marram.guest.csi.controller.ebs import Ebs
from marram.guest.csi.controller.expansion import expand, refuse_attributes
from marram.guest.csi.controller.provisioning import provision
from marram.guest.csi.controller.reclaiming import reclaim
from marram.guest.csi.controller.restoring import snapshot_key_in
from marram.guest.csi.controller.snapshot_contents import keep_content, snapshot_key_of
from marram.guest.csi.controller.snapshots import keep_snapshot
from marram.guest.csi.driver import DRIVER, READY_FILE, claim_of
from marram.kube.client import KubeClient
from marram.kube.events import Events
from marram.kube.mirror import Mirror
from marram.kube.objects import Object, key_of
from marram.reconcile.queue import (
    FIRST_RETRY_SECONDS,
    LAST_RETRY_SECONDS,
    SETTLED,
    Outcome,
    WorkQueue,
)

STORAGE = "/apis/storage.k8s.io/v1"

Pass = Callable[[Context, Object], Awaitable[Outcome]]

log = structlog.get_logger()


@dataclass(frozen=True)
class Duty:
    mirror: Mirror
    queue: WorkQueue

    def wake_all(self) -> None:
        for key in self.mirror.objects:
            self.queue.wake(key)


class Controller:
    def __init__(
        self, kube: KubeClient, ebs: Ebs, cluster_name: str, extra_tags: Mapping[str, str]
    ) -> None:
        self._mirrors: list[Mirror] = []
        self._theirs: dict[tuple[str, ...], str | None] = {}

        def mirror(collection: str, changed: Callable[[Object], None]) -> Mirror:
            made = Mirror(kube, collection, lambda before, after: changed(after or before or {}))
            self._mirrors.append(made)
            return made

        self._context = context = Context(
            kube,
            ebs,
            Events(kube, DRIVER),
            cluster_name,
            extra_tags,
            claims=mirror("/api/v1/persistentvolumeclaims", self._claim_changed),
            volumes=mirror("/api/v1/persistentvolumes", self._volume_changed),
            classes=mirror(f"{STORAGE}/storageclasses", lambda _: self._claims.wake_all()),
            attachments=mirror(f"{STORAGE}/volumeattachments", self._attachment_changed),
            snapshots=mirror(f"{SNAPSHOTS}/volumesnapshots", self._snapshot_changed),
            contents=mirror(f"{SNAPSHOTS}/volumesnapshotcontents", self._content_changed),
            snapshot_classes=mirror(f"{SNAPSHOTS}/volumesnapshotclasses", self._class_changed),
        )
        self._deployments = mirror("/apis/apps/v1/deployments", self._deployment_changed)
        self._claims = self._duty("claims", context.claims, _keep_claim)
        self._volumes = self._duty("volumes", context.volumes, reclaim)
        self._attachments = self._duty("attachments", context.attachments, attach_or_detach)
        self._contents = self._duty("contents", context.contents, keep_content)
        self._snapshots = self._duty(
            "snapshots", context.snapshots, keep_snapshot, counterparts.UPSTREAM_SNAPSHOTS
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for mirror in self._mirrors:
                tasks.create_task(mirror.run())
            await self._listed()
            READY_FILE.touch()

    async def _listed(self, *, snapshots: bool = False) -> None:
        """Volumes are served even in a cluster that has lost the snapshots' definitions."""
        context = self._context
        optional = context.snapshots, context.contents, context.snapshot_classes
        for mirror in self._mirrors:
            if snapshots or mirror not in optional:
                await mirror.listed.wait()

    def _duty(
        self,
        name: str,
        mirror: Mirror,
        keep: Pass,
        counterpart: tuple[str, ...] = counterparts.UPSTREAM_DRIVER,
    ) -> Duty:
        delays: dict[str, float] = {}

        async def reconcile(key: str) -> Outcome:
            await self._listed(snapshots=keep in (keep_content, keep_snapshot))
            delay = delays.pop(key, FIRST_RETRY_SECONDS)
            if key not in mirror.objects or self._theirs.get(counterpart):
                return SETTLED
            try:
                return await keep(self._context, mirror.objects[key])
            except SETBACKS as error:
                delays[key] = min(delay * 2, LAST_RETRY_SECONDS)
                return Outcome("" if is_race(error) else f"a retry. {error}", delay)

        return Duty(mirror, WorkQueue(name, reconcile))

    def _claim_changed(self, claim: Object) -> None:
        self._claims.queue.wake(key_of(claim))
        for key, snapshot in self._context.snapshots.objects.items():
            if (
                snapshot["spec"]["source"].get("persistentVolumeClaimName")
                == claim["metadata"]["name"]
            ):
                self._snapshots.queue.wake(key)

    def _volume_changed(self, volume: Object) -> None:
        self._volumes.queue.wake(key_of(volume))
        if claim := claim_of(volume):
            self._claims.queue.wake(key_of(claim))

    def _attachment_changed(self, attachment: Object) -> None:
        self._attachments.queue.wake(key_of(attachment))
        if volume := attachment["spec"]["source"].get("persistentVolumeName"):
            self._volumes.queue.wake(volume)

    def _snapshot_changed(self, snapshot: Object) -> None:
        self._snapshots.queue.wake(key_of(snapshot))
        if content := snapshot.get("status", {}).get("boundVolumeSnapshotContentName"):
            self._contents.queue.wake(content)
        for key, claim in self._context.claims.objects.items():
            if snapshot_key_in(claim) == key_of(snapshot):
                self._claims.queue.wake(key)

    def _content_changed(self, content: Object) -> None:
        self._contents.queue.wake(key_of(content))
        self._snapshots.queue.wake(snapshot_key_of(content))

    def _class_changed(self, _: Object) -> None:
        self._snapshots.wake_all()
        self._contents.wake_all()

    def _deployment_changed(self, _: Object) -> None:
        for names in (counterparts.UPSTREAM_DRIVER, counterparts.UPSTREAM_SNAPSHOTS):
            upstream = counterparts.running(self._deployments.objects.values(), names)
            if upstream != self._theirs.get(names):
                self._theirs[names] = upstream
                log.info(
                    "standing down" if upstream else "resuming", upstream=upstream or names[-1]
                )
                duties = self._claims, self._volumes, self._attachments, self._contents
                for duty in (*duties, self._snapshots):
                    duty.wake_all()


async def _keep_claim(context: Context, claim: Object) -> Outcome:
    await provision(context, claim)
    await expand(context, claim)
    await refuse_attributes(context, claim)
    return SETTLED
