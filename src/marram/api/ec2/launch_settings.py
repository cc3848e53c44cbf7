"""The members that RunInstances and launch templates share, and how they become a LaunchSpec."""

import base64
from typing import Any

from marram.api.ec2.instance_attributes import METADATA_MEMBERS, changed_metadata, checked_user_data
from marram.api.ec2.interfaces import NEW_INTERFACE_DEFAULTS
from marram.api.ec2.kinds import INSTANCE, INTERFACE, VOLUME, Kind
from marram.api.ec2.launch_network import NEW_INTERFACE_MEMBERS
from marram.api.ec2.launch_volumes import further_volumes, root_volume
from marram.api.ec2.parameters import Request
from marram.api.ec2.tagging import new_tags
from marram.api.ec2.volumes import RECORDED_FIELDS
from marram.cloud.ec2.records import MetadataOptions
from marram.cloud.record import Record
from marram.wire.errors import AwsError

TAGGED = (INSTANCE.name, INTERFACE.name, VOLUME.name)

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
    "BlockDeviceMappings.Ebs.SnapshotId",
    "BlockDeviceMappings.Ebs.DeleteOnTermination",
    *(f"MetadataOptions.{member}" for member in METADATA_MEMBERS),
    *(f"NetworkInterfaces.{member}" for member in NEW_INTERFACE_MEMBERS),
    "NetworkInterfaces.NetworkInterfaceId",
    "NetworkInterfaces.DeviceIndex",
]
RECORDED = [
    "Monitoring.Enabled",
    "EbsOptimized",
    *(f"BlockDeviceMappings.Ebs.{member}" for member in RECORDED_FIELDS.values()),
]
DEFAULTS = {
    "Placement.Tenancy": "default",
    "MetadataOptions.HttpProtocolIpv6": "disabled",
    **{f"NetworkInterfaces.{name}": value for name, value in NEW_INTERFACE_DEFAULTS.items()},
    "NetworkInterfaces.NetworkCardIndex": 0,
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
        "tags": _tags(data, INSTANCE),
        "interface_tags": _tags(data, INTERFACE),
        "root_volume": root_volume(data, _tags(data, VOLUME)),
        "volumes": further_volumes(data, _tags(data, VOLUME)),
        "monitoring": data.get("Monitoring", {}).get("Enabled", False),
        "ebs_optimized": data.get("EbsOptimized", False),
    }


def _tags(data: Request, kind: Kind[Record]) -> dict[str, str]:
    return new_tags(data, kind, INSTANCE, INTERFACE, VOLUME)


def _user_data(encoded: str) -> bytes:
    try:
        return checked_user_data(base64.b64decode("".join(encoded.split()), validate=True))
    except ValueError:
        raise AwsError("InvalidUserData.Malformed", "UserData is not valid base64.") from None
