"""BlockDeviceMappings in a launch: the root device, and further volumes that are made with it."""

from marram.api.ec2.parameters import Request
from marram.api.ec2.volumes import RECORDED_FIELDS, volume_spec
from marram.cloud.ec2.instances import ROOT_DEVICE
from marram.cloud.ec2.records import RootVolume
from marram.cloud.ec2.volume_attachments import MAX_ATTACHMENTS, checked_device, device_name
from marram.cloud.ec2.volume_records import LaunchVolume
from marram.cloud.ec2.volume_types import checked_settings
from marram.wire.errors import AwsError, shown

ROOT_GIB = range(1, 4097)


def checked_volume_size(gib: int) -> int:
    if gib not in ROOT_GIB:
        raise AwsError(
            "InvalidParameterValue",
            f"A root volume has {ROOT_GIB[0]} to {ROOT_GIB[-1]} GiB, not {gib}.",
        )
    return gib


def root_volume(data: Request, tags: dict[str, str]) -> RootVolume:
    ebs = _mappings(data).get(ROOT_DEVICE, {})
    if ebs.get("SnapshotId") or not ebs.get("DeleteOnTermination", True):
        member = "SnapshotId" if ebs.get("SnapshotId") else "DeleteOnTermination=false"
        raise AwsError(
            "UnsupportedOperation",
            f"Marram does not support BlockDeviceMappings.Ebs.{member} for the root device "
            f"{ROOT_DEVICE}, which comes from the image and goes with its instance.",
        )
    return RootVolume(
        size_gib=checked_volume_size(ebs.get("VolumeSize", RootVolume().size_gib)),
        tags=tags,
        **{field: ebs[member] for field, member in RECORDED_FIELDS.items() if member in ebs},
    )


def further_volumes(data: Request, tags: dict[str, str]) -> tuple[LaunchVolume, ...]:
    mappings = _mappings(data)
    mappings.pop(ROOT_DEVICE, None)
    if len(mappings) > MAX_ATTACHMENTS:
        raise _invalid(f"An instance takes {MAX_ATTACHMENTS} volumes, not {len(mappings)}.")
    return tuple(_volume(device, ebs, tags) for device, ebs in mappings.items())


def launch_volume_shape(volume: LaunchVolume) -> Request:
    ebs = {
        "VolumeSize": volume.spec.size_gib,
        "SnapshotId": volume.spec.snapshot_id,
        "DeleteOnTermination": volume.delete_on_termination,
        **{member: getattr(volume.spec, field) for field, member in RECORDED_FIELDS.items()},
    }
    return {"DeviceName": volume.device, "Ebs": ebs}


def _volume(device: str, ebs: Request, tags: dict[str, str]) -> LaunchVolume:
    try:
        checked_device(device)
        spec = volume_spec(ebs, "VolumeSize", tags)
        if spec.size_gib is not None:
            checked_settings(spec.size_gib, spec.type, spec.iops, spec.throughput)
    except AwsError as error:
        raise _invalid(f"The mapping for {shown(device)} is not valid. {error.message}") from None
    doomed = ebs.get("DeleteOnTermination", True)
    return LaunchVolume(device=device, spec=spec, delete_on_termination=doomed)


def _mappings(data: Request) -> dict[str, Request]:
    """Each device's `Ebs`."""
    found: dict[str, Request] = {}
    names = set()
    for mapping in data.get("BlockDeviceMappings", []):
        device = mapping.get("DeviceName", "")
        if (name := device_name(device)) in names:
            raise _invalid(f"The device {shown(device)} has more than one mapping.")
        names.add(name)
        is_root = name == device_name(ROOT_DEVICE)
        if is_root or "NoDevice" not in mapping or mapping.get("Ebs"):
            found[ROOT_DEVICE if is_root else device] = mapping.get("Ebs", {})
    return found


def _invalid(message: str) -> AwsError:
    return AwsError("InvalidBlockDeviceMapping", message)
