"""How volumes, their attachments and their modifications are shown and filtered."""

from marram.api.ec2.filters import Filters, Reader, always
from marram.api.ec2.kinds import arn_of
from marram.api.ec2.tagging import tag_list
from marram.api.operation import Shape
from marram.cloud.ec2.volume_attachments import attachment_state, volumes_of
from marram.cloud.ec2.volume_records import Attachment, Modification, Volume, VolumeSettings
from marram.cloud.ec2.volume_types import iops_of
from marram.cloud.ec2.volumes import modification_state, settings_of, status_of, volume_state
from marram.cloud.ec2.zones import zone_id
from marram.cloud.transaction import Transaction


def _of_attachment(member: str) -> Reader[Volume]:
    return lambda tx, volume: [each[member] for each in _attachments(tx, volume)]


FILTERS: Filters[Volume] = {
    "volume-id": "id",
    "status": volume_state,
    "size": lambda tx, volume: settings_of(tx, volume).size_gib,
    "volume-type": lambda tx, volume: settings_of(tx, volume).type,
    "availability-zone": "zone",
    "availability-zone-id": lambda tx, volume: zone_id(volume.zone),
    "snapshot-id": "snapshot_id",
    "encrypted": "encrypted",
    "fast-restored": always(False),
    "multi-attach-enabled": always(False),
    "attachment.instance-id": "instance_id",
    "attachment.device": _of_attachment("Device"),
    "attachment.status": _of_attachment("State"),
    "attachment.delete-on-termination": _of_attachment("DeleteOnTermination"),
}


def volume_shape(tx: Transaction, volume: Volume) -> Shape:
    return {
        "VolumeId": volume.id,
        "VolumeArn": arn_of(volume),
        "OwnerId": volume.account,
        "State": volume_state(tx, volume),
        "CreateTime": volume.created,
        "AvailabilityZone": volume.zone,
        "AvailabilityZoneId": zone_id(volume.zone),
        "SnapshotId": volume.snapshot_id or "",
        "Encrypted": volume.encrypted,
        "KmsKeyId": volume.kms_key_id,
        "Attachments": _attachments(tx, volume),
        "Tags": tag_list(volume) or None,
        **_settings_shape(settings_of(tx, volume)),
    }


def attachment_shape(tx: Transaction, volume: Volume, attachment: Attachment) -> Shape:
    return {
        "VolumeId": volume.id,
        "InstanceId": attachment.instance_id,
        "Device": attachment.device,
        "State": attachment_state(tx, volume, attachment),
        "AttachTime": attachment.created,
        "DeleteOnTermination": attachment.delete_on_termination,
    }


def block_device_mappings(tx: Transaction, instance_id: str) -> list[Shape]:
    return [
        {
            "DeviceName": attachment.device,
            "Ebs": {
                "VolumeId": volume.id,
                # An instance's view of an attachment has no `busy`.
                "Status": attachment_state(tx, volume, attachment).replace("busy", "detaching"),
                "AttachTime": attachment.created,
                "DeleteOnTermination": attachment.delete_on_termination,
            },
        }
        for volume, attachment in volumes_of(tx, instance_id)
    ]


def modification_shape(tx: Transaction, volume: Volume, modification: Modification) -> Shape:
    state, status = modification_state(tx, volume), status_of(tx, volume)
    return {
        "VolumeId": volume.id,
        "ModificationState": state,
        "StatusMessage": status.modification_failure if state == "failed" else None,
        "Progress": 100 if state == "completed" else 0,
        "StartTime": modification.started,
        "EndTime": None if state == "modifying" else status.modified,
        **_settings_shape(modification.original, "Original"),
        **_settings_shape(volume.settings, "Target"),
    }


def _attachments(tx: Transaction, volume: Volume) -> list[Shape]:
    return [attachment_shape(tx, volume, volume.attachment)] if volume.attachment else []


def _settings_shape(settings: VolumeSettings, prefix: str = "") -> Shape:
    return {
        f"{prefix}Size": settings.size_gib,
        f"{prefix}VolumeType": settings.type,
        f"{prefix}Iops": iops_of(settings),
        f"{prefix}Throughput": settings.throughput,
        f"{prefix}MultiAttachEnabled": False,
    }
