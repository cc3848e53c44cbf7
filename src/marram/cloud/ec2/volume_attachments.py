"""Which instance has a volume. Each attachment has a new epoch, which the volume's host grants."""

import re
from datetime import datetime
from typing import Literal

from msgspec.structs import replace

from marram.cloud.ec2.records import Instance
from marram.cloud.ec2.volume_records import Attachment, Volume
from marram.cloud.ec2.volumes import status_of
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown

MAX_ATTACHMENTS = 27
_DEVICE = re.compile(r"(/dev/)?(sd|xvd)[a-z]{1,2}[0-9]{0,2}")
_ROOT = re.compile(r"(/dev/)?(sd|xvd)a[0-9]*")

State = Literal["attaching", "attached", "detaching", "busy"]


def checked_device(device: str) -> str:
    if _ROOT.fullmatch(device):
        raise _invalid_device(device, "That attachment point is already in use, by the root device")
    if not _DEVICE.fullmatch(device):
        raise _invalid_device(device, "A device is named like /dev/sdf or /dev/xvdba")
    return device


def device_name(device: str) -> str:
    """Its name in /dev. Requests may leave the folder out."""
    return device.removeprefix("/dev/")


def volumes_of(tx: Transaction, instance_id: str) -> list[tuple[Volume, Attachment]]:
    volumes = tx.all(Volume, instance_id=instance_id)
    return [(volume, volume.attachment) for volume in volumes if volume.attachment]


def attach(
    tx: Transaction,
    volume: Volume,
    instance: Instance,
    device: str,
    *,
    delete_on_termination: bool = False,
    at: datetime | None = None,
) -> Volume:
    if volume.zone != instance.zone:
        raise AwsError(
            "InvalidVolume.ZoneMismatch",
            f"The volume '{volume.id}' is in {volume.zone}, "
            f"but the instance '{instance.id}' is in {instance.zone}.",
        )
    taken = {device_name(each.device): other.id for other, each in volumes_of(tx, instance.id)}
    if other_id := taken.get(device_name(checked_device(device))):
        raise _invalid_device(device, f"That attachment point is already in use, by {other_id}")
    if len(taken) >= MAX_ATTACHMENTS:
        message = f"The instance '{instance.id}' already has {MAX_ATTACHMENTS} volumes."
        raise AwsError("AttachmentLimitExceeded", message)
    attachment = Attachment(
        instance_id=instance.id,
        device=device,
        epoch=volume.epoch + 1,
        delete_on_termination=delete_on_termination,
        created=at or now(),
    )
    return tx.update(volume, epoch=attachment.epoch, attachment=attachment)


def detach(tx: Transaction, volume: Volume, attachment: Attachment, *, force: bool) -> Attachment:
    forced = force or attachment.desired == "forced off"
    leaving = replace(attachment, desired="forced off" if forced else "detached")
    tx.update(volume, attachment=leaving)
    return leaving


def release_volumes(tx: Transaction, instance: Instance) -> None:
    """For an instance whose machine is gone, so that nothing can still write to them."""
    for volume, attachment in volumes_of(tx, instance.id):
        doomed = attachment.delete_on_termination and attachment.desired == "attached"
        tx.update(volume, attachment=None, deleting=doomed)


def attachment_state(tx: Transaction, volume: Volume, attachment: Attachment) -> State:
    status = status_of(tx, volume)
    seen = status.attachment if status.epoch == attachment.epoch else None
    if attachment.desired == "attached":
        return "attached" if seen == "attached" else "attaching"
    return "busy" if seen == "busy" and attachment.desired == "detached" else "detaching"


def _invalid_device(device: str, cause: str) -> AwsError:
    message = f"Invalid value {shown(device)} for unixDevice. {cause}."
    return AwsError("InvalidParameterValue", message)
