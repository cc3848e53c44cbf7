"""The members that RunInstances and launch templates share, and how they become a LaunchSpec."""

import base64
from typing import Any

from marram.api.ec2.instance_attributes import METADATA_MEMBERS, changed_metadata, checked_user_data
from marram.api.ec2.interfaces import NEW_INTERFACE_DEFAULTS
from marram.api.ec2.kinds import INSTANCE, INTERFACE
from marram.api.ec2.launch_network import NEW_INTERFACE_MEMBERS
from marram.api.ec2.parameters import Request
from marram.api.ec2.tagging import merged, tag_map
from marram.cloud.ec2.instances import ROOT_DEVICE
from marram.cloud.ec2.records import MetadataOptions, RootVolume
from marram.wire.errors import AwsError, shown

VOLUME_GIB = range(1, 4097)
TAGGED = (INSTANCE.name, INTERFACE.name, "volume")

HONOURED = [
    "ImageId",
    "InstanceType",
    "KeyName",
    "UserData",
    "IamInstanceProfile",
    "TagSpecifications",
    "SecurityGroupIds",
    "SecurityGroups",
    "Placement.AvailabilityZone",
    "Placement.AvailabilityZoneId",
    "BlockDeviceMappings.DeviceName",
    "BlockDeviceMappings.Ebs.VolumeSize",
    *(f"MetadataOptions.{member}" for member in METADATA_MEMBERS),
    *(f"NetworkInterfaces.{member}" for member in NEW_INTERFACE_MEMBERS),
    "NetworkInterfaces.NetworkInterfaceId",
    "NetworkInterfaces.DeviceIndex",
]
_RECORDED_OF_VOLUME = {
    "type": "VolumeType",
    "iops": "Iops",
    "throughput": "Throughput",
    "encrypted": "Encrypted",
    "kms_key_id": "KmsKeyId",
}
RECORDED = [
    "Monitoring.Enabled",
    "EbsOptimized",
    *(f"BlockDeviceMappings.Ebs.{member}" for member in _RECORDED_OF_VOLUME.values()),
]
DEFAULTS = {
    "Placement.Tenancy": "default",
    "MetadataOptions.HttpProtocolIpv6": "disabled",
    **{f"NetworkInterfaces.{name}": value for name, value in NEW_INTERFACE_DEFAULTS.items()},
    "NetworkInterfaces.NetworkCardIndex": 0,
    "BlockDeviceMappings.Ebs.DeleteOnTermination": True,
    "SecondaryInterfaces.DeleteOnTermination": True,
    "PrivateDnsNameOptions.HostnameType": "ip-name",
    "CapacityReservationSpecification.CapacityReservationPreference": "open",
    "InstanceInitiatedShutdownBehavior": "stop",
    "MaintenanceOptions.AutoRecovery": "default",
}


def plain_settings(data: Request, metadata: MetadataOptions) -> dict[str, Any]:
    """The fields of a LaunchSpec that name no other resource. `metadata` has the defaults."""
    for specification in data.get("TagSpecifications", []):
        if (kind := specification.get("ResourceType", "")) not in TAGGED:
            raise AwsError(
                "InvalidParameterValue",
                f"'{kind}' is not a valid taggable resource type for a launch, "
                f"which makes: {', '.join(TAGGED)}.",
            )
    return {
        "user_data": _user_data(data.get("UserData", "")),
        "metadata": changed_metadata(metadata, data.get("MetadataOptions", {})),
        "tags": _tags(data, INSTANCE.name),
        "interface_tags": _tags(data, INTERFACE.name),
        "root_volume": _root_volume(data),
        "monitoring": data.get("Monitoring", {}).get("Enabled", False),
        "ebs_optimized": data.get("EbsOptimized", False),
    }


def checked_volume_size(gib: int) -> int:
    if gib not in VOLUME_GIB:
        raise AwsError(
            "InvalidParameterValue",
            f"A root volume has {VOLUME_GIB[0]} to {VOLUME_GIB[-1]} GiB, not {gib}.",
        )
    return gib


def _tags(data: Request, resource_type: str) -> dict[str, str]:
    specifications = data.get("TagSpecifications", [])
    wanted = (each for each in specifications if each["ResourceType"] == resource_type)
    tags = tag_map(tag for each in wanted for tag in each.get("Tags", []))
    return merged({}, tags, f"the new {resource_type}")


def _root_volume(data: Request) -> RootVolume:
    mappings = data.get("BlockDeviceMappings") or [{"DeviceName": ROOT_DEVICE}]
    names = [mapping.get("DeviceName", "") for mapping in mappings]
    if names != [ROOT_DEVICE]:
        raise AwsError(
            "InvalidBlockDeviceMapping",
            f"An instance has one volume in Marram, its root device {ROOT_DEVICE}, "
            f"but BlockDeviceMappings has {shown(', '.join(names))}.",
        )
    ebs = mappings[0].get("Ebs", {})
    return RootVolume(
        size_gib=checked_volume_size(ebs.get("VolumeSize", RootVolume().size_gib)),
        tags=_tags(data, "volume"),
        **{field: ebs[member] for field, member in _RECORDED_OF_VOLUME.items() if member in ebs},
    )


def _user_data(encoded: str) -> bytes:
    try:
        return checked_user_data(base64.b64decode("".join(encoded.split()), validate=True))
    except ValueError:
        raise AwsError("InvalidUserData.Malformed", "UserData is not valid base64.") from None
