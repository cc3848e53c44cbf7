"""Deletes the volume of a released PersistentVolume whose policy is Delete."""

from marram.guest.csi.controller.context import Context
from marram.guest.csi.driver import DRIVER, claim_of, volume_id_in
from marram.kube.finalizers import is_deleting, set_finalizer
from marram.kube.objects import Object, path_of
from marram.reconcile.queue import SETTLED, Outcome

# Upstream's names, so that either driver can finish what the other began.
DELETE_FIRST = "external-provisioner.volume.kubernetes.io/finalizer"
DETACH_FIRST = f"external-attacher/{DRIVER.replace('.', '-')}"

LOOK_SECONDS = 0.5


async def reclaim(context: Context, volume: Object) -> Outcome:
    if (id := volume_id_in(volume["spec"])) is None:
        return SETTLED
    if not (_is_doomed(volume) or is_deleting(volume)):
        if volume["status"]["phase"] == "Bound":
            await set_finalizer(context.kube, volume, DELETE_FIRST, present=_deletes(volume))
        return SETTLED
    if volume["status"]["phase"] == "Bound":
        return SETTLED
    if user := _user_of(context, volume["metadata"]["name"], id):
        return Outcome(user, LOOK_SECONDS)
    # Its policy may have been changed to Retain a moment ago.
    if (current := await context.fresh(path_of(volume))) != volume:
        return Outcome(again_in=LOOK_SECONDS) if current else SETTLED
    async with context.reporting("VolumeFailedDelete", volume, claim_of(volume)):
        # The policy allows DeleteVolume by a volume's tags, and one that is gone has none.
        if _is_doomed(volume) and await context.ebs.volumes("volume-id", id):
            await context.ebs.delete("delete_volume", VolumeId=id)
        for finalizer in (DELETE_FIRST, DETACH_FIRST):
            volume = await set_finalizer(context.kube, volume, finalizer, present=False)
        await context.kube.delete(path_of(volume), volume["metadata"]["uid"])
    return SETTLED


def _deletes(volume: Object) -> bool:
    return bool(volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete")


def _is_doomed(volume: Object) -> bool:
    return _deletes(volume) and volume["status"]["phase"] == "Released"


def _user_of(context: Context, name: str, id: str) -> str | None:
    for key, attachment in context.attachments.objects.items():
        if attachment["spec"]["source"].get("persistentVolumeName") == name:
            return f"the VolumeAttachment {key} to go"
    for key, content in context.contents.objects.items():
        status = content.get("status", {})
        has_ended = status.get("readyToUse") or "error" in status
        if content["spec"]["source"].get("volumeHandle") == id and not has_ended:
            return f"the snapshot of {key} to be taken"
    return None
