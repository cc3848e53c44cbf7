"""Binds each VolumeSnapshot of an EBS volume to its content, and shows that content's status."""

from datetime import UTC, datetime

from marram.guest.csi.controller.context import (
    SNAPSHOT_GROUP,
    Context,
    annotations_of,
    reference_to,
    timestamp,
)
from marram.guest.csi.controller.restoring import snapshot_key_in
from marram.guest.csi.controller.sizes import GIB
from marram.guest.csi.controller.snapshot_contents import PROTECTION as CONTENT_PROTECTION
from marram.guest.csi.controller.snapshot_contents import snapshot_key_of
from marram.guest.csi.driver import DRIVER, Failure, volume_id_in
from marram.kube.finalizers import has_finalizer, is_deleting, set_finalizer
from marram.kube.objects import Object, key_of, manifest, path_of
from marram.reconcile.queue import SETTLED, Outcome

PROTECTION = "snapshot.storage.kubernetes.io/volumesnapshot-bound-protection"
UPSTREAM_PROTECTION = "snapshot.storage.kubernetes.io/volumesnapshot-as-source-protection"
IS_DEFAULT = "snapshot.storage.kubernetes.io/is-default-class"
API_VERSION = f"{SNAPSHOT_GROUP}/v1"
LOOK_SECONDS = 1.0


async def keep_snapshot(context: Context, snapshot: Object) -> Outcome:
    if is_deleting(snapshot):
        return await _delete(context, snapshot)
    async with context.reporting("SnapshotFailed", snapshot, field="error"):
        name = _content_name(snapshot)
        content = context.contents.objects.get(name) or await context.fresh(_content_path(name))
        content = content or _new_content(context, snapshot, name)
        if content is None or content["spec"]["driver"] != DRIVER:
            return SETTLED
        snapshot = await set_finalizer(context.kube, snapshot, PROTECTION, present=True)
        content = await _bind(context, snapshot, content)
        status = content.get("status", {})
        shown: Object = {"readyToUse": status.get("readyToUse", False)}
        if "creationTime" in status:
            taken = datetime.fromtimestamp(status["creationTime"] / 10**9, UTC)
            shown["creationTime"] = timestamp(taken)
            shown["restoreSize"] = f"{status['restoreSize'] // GIB}Gi"
        error = status.get("error")
        await context.set_status(
            snapshot, boundVolumeSnapshotContentName=name, error=error, **shown
        )
    if error:
        await context.events.warn(snapshot, "SnapshotFailed", error["message"])
    return SETTLED


def _content_name(snapshot: Object) -> str:
    named = snapshot["spec"]["source"].get("volumeSnapshotContentName")
    return named or f"snapcontent-{snapshot['metadata']['uid']}"


def _content_path(name: str) -> str:
    return path_of(manifest(API_VERSION, "VolumeSnapshotContent", name))


def _new_content(context: Context, snapshot: Object, name: str) -> Object | None:
    """Not yet created. None if the claim's volume is another driver's."""
    claim_name = snapshot["spec"]["source"].get("persistentVolumeClaimName")
    # A content that was lost is not made again: it would hold later data under the same name.
    if claim_name is None or snapshot.get("status", {}).get("boundVolumeSnapshotContentName"):
        raise Failure(f"The VolumeSnapshotContent {name} does not exist.")
    claim = context.claims.objects.get(f"{snapshot['metadata']['namespace']}/{claim_name}")
    if claim is None:
        raise Failure(f"The claim {claim_name} does not exist.")
    volume = context.volumes.objects.get(claim["spec"].get("volumeName", ""))
    if volume is None or claim["status"]["phase"] != "Bound":
        raise Failure(f"The claim {claim_name} is not bound to a volume.")
    if (volume_id := volume_id_in(volume["spec"])) is None:
        return None
    snapshot_class = _class_of(context, snapshot)
    spec = {
        "driver": DRIVER,
        "source": {"volumeHandle": volume_id},
        "sourceVolumeMode": volume["spec"]["volumeMode"],
        "deletionPolicy": snapshot_class["deletionPolicy"],
        "volumeSnapshotClassName": snapshot_class["metadata"]["name"],
        "volumeSnapshotRef": reference_to(snapshot),
    }
    content = manifest(API_VERSION, "VolumeSnapshotContent", name, spec=spec)
    content["metadata"]["finalizers"] = [CONTENT_PROTECTION]
    return content


def _class_of(context: Context, snapshot: Object) -> Object:
    ours = {n: c for n, c in context.snapshot_classes.objects.items() if c["driver"] == DRIVER}
    if name := snapshot["spec"].get("volumeSnapshotClassName"):
        if name not in ours:
            raise Failure(f"There is no VolumeSnapshotClass {name} of the driver {DRIVER}.")
        return ours[name]
    defaults = [each for each in ours.values() if annotations_of(each).get(IS_DEFAULT) == "true"]
    if len(defaults) != 1:
        raise Failure(
            f"It names no volumeSnapshotClassName, and {len(defaults)} classes of {DRIVER} have "
            f"the annotation {IS_DEFAULT}=true."
        )
    return defaults[0]


async def _bind(context: Context, snapshot: Object, content: Object) -> Object:
    metadata, uid = content["metadata"], snapshot["metadata"]["uid"]
    if "uid" not in metadata:
        return await context.kube.create(path_of(content).rpartition("/")[0], content)
    bound_uid = content["spec"]["volumeSnapshotRef"].get("uid")
    if snapshot_key_of(content) != key_of(snapshot) or bound_uid not in (None, "", uid):
        raise Failure(
            f"The VolumeSnapshotContent {metadata['name']} is for another VolumeSnapshot."
        )
    if bound_uid:
        return content
    as_read = {"resourceVersion": metadata["resourceVersion"]}
    binding = {"metadata": as_read, "spec": {"volumeSnapshotRef": {"uid": uid}}}
    return await context.kube.patch(path_of(content), binding)


async def _delete(context: Context, snapshot: Object) -> Outcome:
    if not has_finalizer(snapshot, PROTECTION):
        return SETTLED
    for key, claim in context.claims.objects.items():
        if snapshot_key_in(claim) == key_of(snapshot) and claim["status"]["phase"] == "Pending":
            message = f"The claim {key} has yet to be restored from it."
            await context.events.warn(snapshot, "SnapshotDeletePending", message)
            return Outcome(f"the claim {key}", LOOK_SECONDS)
    path = _content_path(_content_name(snapshot))
    if content := await context.fresh(path):
        spec = content["spec"]
        if spec["driver"] != DRIVER:
            return SETTLED
        is_bound = spec["volumeSnapshotRef"].get("uid") == snapshot["metadata"]["uid"]
        if is_bound and spec["deletionPolicy"] == "Delete":
            if not is_deleting(content):
                await context.kube.delete(path, content["metadata"]["uid"])
            return Outcome("its content to go", LOOK_SECONDS)
    for finalizer in (UPSTREAM_PROTECTION, PROTECTION):
        snapshot = await set_finalizer(context.kube, snapshot, finalizer, present=False)
    return SETTLED
