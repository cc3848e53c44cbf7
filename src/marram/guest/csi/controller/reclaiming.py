"""Deletes the volume of a released PersistentVolume whose policy is Delete."""

from marram.guest.csi.controller.context import SNAPSHOTS, Context
from marram.guest.csi.driver import DRIVER, claim_of, volume_id_in
from marram.kube.finalizers import is_deleting, set_finalizer
from marram.kube.objects import Object, key_of, path_of
from marram.reconcile.queue import SETTLED, Outcome

# Upstream's names, so that either driver can finish what the other began.
DELETE_FIRST = "external-provisioner.volume.kubernetes.io/finalizer"
DETACH_FIRST = f"external-attacher/{DRIVER.replace('.', '-')}"

LOOK_SECONDS = 0.5
SNAPSHOT_LOOK_SECONDS = 3.0


async def reclaim(context: Context, volume: Object) -> Outcome:
    if (id := volume_id_in(volume["spec"])) is None:
        return SETTLED
    if not (_is_doomed(volume) or is_deleting(volume)):
        if volume["status"]["phase"] == "Bound":
            await set_finalizer(context.kube, volume, DELETE_FIRST, present=_deletes(volume))
        return SETTLED
    if volume["status"]["phase"] == "Bound":
        return SETTLED
    if user := _user_of(context, volume["metadata"]["name"]):
        return Outcome(user, LOOK_SECONDS)
    if _is_doomed(volume) and (snapshot := await _unfinished_snapshot(context, volume)):
        message = f"It is kept until the VolumeSnapshot {key_of(snapshot)} is ready or deleted."
        await context.events.normal(volume, "VolumeDeletePending", message)
        return Outcome(f"the VolumeSnapshot {key_of(snapshot)}", SNAPSHOT_LOOK_SECONDS)
    # Its policy may have been changed to Retain a moment ago.
    if (current := await context.fresh(path_of(volume))) != volume:
        return Outcome(again_in=LOOK_SECONDS) if current else SETTLED
    async with context.reporting("VolumeFailedDelete", volume, claim_of(volume)):
        if _is_doomed(volume):
            await context.ebs.delete("delete_volume", VolumeId=id)
        for finalizer in (DELETE_FIRST, DETACH_FIRST):
            volume = await set_finalizer(context.kube, volume, finalizer, present=False)
        await context.kube.delete(path_of(volume), volume["metadata"]["uid"])
    return SETTLED


def _deletes(volume: Object) -> bool:
    return bool(volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete")


def _is_doomed(volume: Object) -> bool:
    return _deletes(volume) and volume["status"]["phase"] == "Released"


def _user_of(context: Context, name: str) -> str | None:
    for key, attachment in context.attachments.objects.items():
        if attachment["spec"]["source"].get("persistentVolumeName") == name:
            return f"the VolumeAttachment {key} to go"
    return None


async def _unfinished_snapshot(context: Context, volume: Object) -> Object | None:
    """Even one that has failed: whoever deleted the claim may be counting on it."""
    if (claim := claim_of(volume)) is None:
        return None
    name, namespace = claim["metadata"]["name"], claim["metadata"]["namespace"]
    # Not from the mirror, which may be behind, and is not waited for when the controller starts.
    listing = await context.fresh(f"{SNAPSHOTS}/namespaces/{namespace}/volumesnapshots")
    snapshots: list[Object] = listing["items"] if listing else []
    for snapshot in snapshots:
        has_ended = snapshot.get("status", {}).get("readyToUse") or is_deleting(snapshot)
        if snapshot["spec"]["source"].get("persistentVolumeClaimName") == name and not has_ended:
            return snapshot
    return None
