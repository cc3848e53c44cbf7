"""AttachVolume and DetachVolume."""

from collections.abc import Iterator

from marram.api.ec2.access import access_by_id, all_of, on
from marram.api.ec2.kinds import INSTANCE, VOLUME
from marram.api.ec2.parameters import Request
from marram.api.ec2.volume_shapes import attachment_shape
from marram.api.ec2.volumes import ON_VOLUME
from marram.api.operation import Access, Call, Shape, operation
from marram.cloud.ec2.instances import instance_state
from marram.cloud.ec2.volume_attachments import attach, detach, device_name
from marram.cloud.ec2.volumes import require_unattached, require_volume_state, volume_state
from marram.wire.errors import AwsError, shown


@operation(
    "ec2",
    "AttachVolume",
    access=all_of(ON_VOLUME, on(INSTANCE, "InstanceId")),
    honours=["VolumeId", "InstanceId", "Device"],
    defaults={"EbsCardIndex": 0},
)
def attach_volume(call: Call, request: Request) -> Shape:
    volume = VOLUME.get(call, request["VolumeId"])
    instance = INSTANCE.get(call, request["InstanceId"])
    require_unattached(volume)
    require_volume_state(call.tx, volume, "be attached", "available")
    if (state := instance_state(call.tx, instance)) not in ("running", "stopped"):
        raise AwsError(
            "IncorrectState",
            f"The instance '{instance.id}' is {state}, and must be running or stopped "
            "to take a volume.",
        )
    volume = attach(call.tx, volume, instance, request["Device"])
    assert volume.attachment
    return attachment_shape(call.tx, volume, volume.attachment)


def _on_holder(call: Call, request: Request) -> Iterator[Access]:
    """The instance that loses the volume, whether or not the request names it."""
    volume = VOLUME.find(call, request["VolumeId"])
    if id := request.get("InstanceId") or (volume.instance_id if volume else None):
        yield access_by_id(call, INSTANCE, id)


@operation(
    "ec2",
    "DetachVolume",
    access=all_of(ON_VOLUME, _on_holder),
    honours=["VolumeId", "InstanceId", "Device", "Force"],
)
def detach_volume(call: Call, request: Request) -> Shape:
    volume = VOLUME.get(call, request["VolumeId"])
    if (attachment := volume.attachment) is None:
        state = volume_state(call.tx, volume)
        message = f"The volume '{volume.id}' is in the '{state}' state, and is not attached."
        raise AwsError("IncorrectState", message)
    instance_id = request.get("InstanceId") or attachment.instance_id
    device = request.get("Device") or attachment.device
    same_device = device_name(device) == device_name(attachment.device)
    if instance_id != attachment.instance_id or not same_device:
        raise AwsError(
            "InvalidAttachment.NotFound",
            f"The volume '{volume.id}' is attached to {attachment.instance_id} as "
            f"{attachment.device}, not to {shown(instance_id)} as {shown(device)}.",
        )
    leaving = detach(call.tx, volume, attachment, force=request.get("Force", False))
    return attachment_shape(call.tx, volume, leaving)
