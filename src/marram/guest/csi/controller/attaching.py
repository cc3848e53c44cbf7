"""Makes EC2 match each VolumeAttachment. EC2 itself refuses a volume a second instance."""

import asyncio
from string import ascii_lowercase
from weakref import WeakValueDictionary

from marram.guest.control.aws import Shape
from marram.guest.csi.controller.context import Context, annotations_of
from marram.guest.csi.controller.ebs import Ebs, looks
from marram.guest.csi.controller.reclaiming import DETACH_FIRST
from marram.guest.csi.driver import DRIVER, Failure, claim_of, instance_of, volume_id_in
from marram.kube.finalizers import has_finalizer, is_deleting, set_finalizer
from marram.kube.objects import Object, path_of
from marram.reconcile.queue import SETTLED, Outcome

INSTANCE = "csi.alpha.kubernetes.io/node-id"
VOLUME = f"{DRIVER}/volume-id"
LEAVING = ("detaching", "busy")
DEVICES = [f"/dev/xvd{first}{second}" for first in "abc" for second in ascii_lowercase]

_naming: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
"""By instance, so that two volumes do not choose one free device."""


async def attach_or_detach(context: Context, attachment: Object) -> Outcome:
    if attachment["spec"]["attacher"] != DRIVER:
        return SETTLED
    name = attachment["spec"]["source"].get("persistentVolumeName", "")
    volume = context.volumes.objects.get(name)
    claim = claim_of(volume) if volume else None
    if is_deleting(attachment):
        if has_finalizer(attachment, DETACH_FIRST):
            async with context.reporting("FailedDetach", attachment, claim, field="detachError"):
                instance_id = annotations_of(attachment)[INSTANCE]
                await _detach(context.ebs, _volume_id(attachment, volume), instance_id)
            await set_finalizer(context.kube, attachment, DETACH_FIRST, present=False)
    elif not attachment["status"]["attached"]:
        async with context.reporting("FailedAttach", attachment, claim, field="attachError"):
            volume_id = _volume_id(attachment, volume)
            attachment = await _record(context, attachment, volume_id)
            device = await _attach(context.ebs, volume_id, annotations_of(attachment)[INSTANCE])
            await context.set_status(
                attachment,
                attached=True,
                attachmentMetadata={"devicePath": device},
                attachError=None,
            )
    return SETTLED


def _volume_id(attachment: Object, volume: Object | None) -> str:
    spec = volume["spec"] if volume else attachment["spec"]["source"].get("inlineVolumeSpec", {})
    if id := annotations_of(attachment).get(VOLUME) or volume_id_in(spec):
        return id
    raise Failure("The attachment's PersistentVolume is missing, or is not an EBS volume.")


async def _record(context: Context, attachment: Object, volume_id: str) -> Object:
    """Notes what to detach, since the node and the PersistentVolume may be gone by then."""
    if has_finalizer(attachment, DETACH_FIRST):
        return attachment
    node = await context.kube.get(f"/api/v1/nodes/{attachment['spec']['nodeName']}")
    metadata = attachment["metadata"]
    changes = {
        "resourceVersion": metadata["resourceVersion"],
        "finalizers": [*metadata.get("finalizers", ()), DETACH_FIRST],
        "annotations": {INSTANCE: instance_of(node).id, VOLUME: volume_id},
    }
    return await context.kube.patch(path_of(attachment), {"metadata": changes})


async def _attach(ebs: Ebs, volume_id: str, instance_id: str) -> str:
    """The device's name."""
    async for _ in looks(f"the volume {volume_id} to be attached to {instance_id}"):
        held = _attachment_in(await ebs.volume(volume_id))
        if held is None:
            async with _naming.setdefault(instance_id, asyncio.Lock()):
                device = await _free_device(ebs, instance_id)
                place = {"InstanceId": instance_id, "Device": device}
                await ebs.call("attach_volume", VolumeId=volume_id, **place)
        elif held["InstanceId"] != instance_id and held["State"] not in LEAVING:
            raise Failure(f"The volume {volume_id} is attached to {held['InstanceId']}.")
        elif held["State"] == "attached":
            device = held["Device"]
            break
    return device


async def _free_device(ebs: Ebs, instance_id: str) -> str:
    volumes = await ebs.volumes("attachment.instance-id", instance_id)
    taken = {each["Device"] for volume in volumes for each in volume["Attachments"]}
    for device in DEVICES:
        if device not in taken:
            return device
    raise Failure(f"The instance {instance_id} has no device name left.")


async def _detach(ebs: Ebs, volume_id: str, instance_id: str) -> None:
    async for _ in looks(f"the volume {volume_id} to be detached from {instance_id}"):
        found = await ebs.volumes("volume-id", volume_id)
        held = _attachment_in(found[0]) if found else None
        if held is None or held["InstanceId"] != instance_id:
            return
        if held["State"] not in LEAVING:
            await ebs.delete("detach_volume", VolumeId=volume_id, InstanceId=instance_id)


def _attachment_in(volume: Shape) -> Shape | None:
    return next(
        (each for each in volume.get("Attachments", ()) if each["State"] != "detached"), None
    )
