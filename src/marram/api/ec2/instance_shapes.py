"""How an instance is shown and filtered. A terminated one has no interface, so no network."""

from collections.abc import Iterable

from marram.api.ec2 import interface_shapes
from marram.api.ec2.filters import (
    Filters,
    Indexed,
    Reader,
    always,
    indexed_fields,
    member,
    reader_named,
)
from marram.api.ec2.tagging import tag_list
from marram.api.ec2.volume_shapes import block_device_mappings
from marram.api.operation import Shape
from marram.cloud.ec2.instance_types import instance_type_named
from marram.cloud.ec2.instances import State, instance_state
from marram.cloud.ec2.records import Instance, Machine, MetadataOptions, NetworkInterface
from marram.cloud.ec2.zones import zone_id
from marram.cloud.iam.records import InstanceProfile
from marram.cloud.transaction import Transaction
from marram.images.releases import ARCHITECTURE
from marram.wire.settled import Settled

STATE_CODES: dict[State, int] = {
    "pending": 0,
    "running": 16,
    "shutting-down": 32,
    "terminated": 48,
    "stopping": 64,
    "stopped": 80,
}


def _of_interface(name: str) -> Reader[Instance]:
    read = reader_named(name, interface_shapes.FILTERS)
    return Indexed[Instance](
        lambda tx, instance: [read(tx, eni) for eni in _interfaces(tx, instance)],
        indexed_fields(NetworkInterface, interface_shapes.FILTERS[name]),
        through=NetworkInterface,
    )


def _of_devices(*path: str) -> Reader[Instance]:
    read = member(*path)
    return lambda tx, instance: [read(tx, each) for each in block_device_mappings(tx, instance.id)]


STATUS_FILTERS: Filters[Instance] = {
    "availability-zone": "zone",
    "availability-zone-id": lambda tx, instance: zone_id(instance.zone),
    "instance-state-name": instance_state,
    "instance-state-code": lambda tx, instance: state_shape(tx, instance)["Code"],
}
FILTERS: Filters[Instance] = {
    **STATUS_FILTERS,
    "instance-id": "id",
    "instance-type": "instance_type",
    "image-id": "image_id",
    "key-name": "key_name",
    "reservation-id": "reservation_id",
    "launch-index": "launch_index",
    "architecture": always(ARCHITECTURE),
    "iam-instance-profile.id": "instance_profile_id",
    "iam-instance-profile.arn": lambda tx, instance: (_profile(tx, instance) or {}).get("Arn"),
    "block-device-mapping.device-name": _of_devices("DeviceName"),
    "block-device-mapping.volume-id": _of_devices("Ebs", "VolumeId"),
    "block-device-mapping.status": _of_devices("Ebs", "Status"),
    "block-device-mapping.delete-on-termination": _of_devices("Ebs", "DeleteOnTermination"),
    "ip-address": _of_interface("association.public-ip"),
    "instance.group-id": _of_interface("group-id"),
    "instance.group-name": _of_interface("group-name"),
    "private-dns-name": Indexed(_of_interface("private-dns-name"), ("hostname",)),
    **{
        name: _of_interface(name)
        for name in ("vpc-id", "subnet-id", "private-ip-address", "source-dest-check")
    },
    **{f"network-interface.{name}": _of_interface(name) for name in interface_shapes.FILTERS},
}


def reservation_shapes(tx: Transaction, instances: Iterable[Instance]) -> list[Shape]:
    reservations: dict[str, Shape] = {}
    for instance in instances:
        if (id := instance.reservation_id) not in reservations:
            reservations[id] = {
                "ReservationId": id,
                "OwnerId": instance.account,
                "Groups": [],
                "Instances": [],
            }
        reservations[id]["Instances"].append(tx.derived(_shape, instance))
    return list(reservations.values())


def state_shape(tx: Transaction, instance: Instance) -> Shape:
    state = instance_state(tx, instance)
    return {"Name": state, "Code": STATE_CODES[state]}


def start_problem(tx: Transaction, instance: Instance) -> str | None:
    """Why an instance that should run does not."""
    machine = tx.get(Machine, instance.id)
    return machine.problem if machine and instance_state(tx, instance) == "pending" else None


def metadata_shape(options: MetadataOptions) -> Shape:
    return {
        "State": "applied",
        "HttpEndpoint": "enabled" if options.enabled else "disabled",
        "HttpTokens": "required" if options.tokens_required else "optional",
        "HttpPutResponseHopLimit": options.hop_limit,
        "HttpProtocolIpv6": "disabled",
        "InstanceMetadataTags": "enabled" if options.tags else "disabled",
    }


def _interfaces(tx: Transaction, instance: Instance) -> list[NetworkInterface]:
    return [] if instance.terminated else [tx.require(NetworkInterface, instance.interface_id)]


def _profile(tx: Transaction, instance: Instance) -> Shape | None:
    profile = tx.get(InstanceProfile, instance.instance_profile_id or "")
    return {"Id": profile.id, "Arn": profile.arn} if profile else None


def _state_reason(tx: Transaction, instance: Instance) -> Shape | None:
    if problem := start_problem(tx, instance):
        code, cause = "Server.InternalError", problem
    elif instance.desired != "running":
        code, cause = "Client.UserInitiatedShutdown", "User initiated shutdown"
    else:
        return None
    return {"Code": code, "Message": f"{code}: {cause}"}


def _shape(tx: Transaction, instance: Instance) -> Shape:
    """It is kept until a record that it read changes, so it must not read the clock."""
    size = instance_type_named(instance.instance_type)
    interfaces = [
        interface_shapes.instance_interface_shape(tx, eni) for eni in _interfaces(tx, instance)
    ]
    network = interfaces[0] if interfaces else {}
    shape = {
        "InstanceId": instance.id,
        "ImageId": instance.image_id,
        "InstanceType": instance.instance_type,
        "Architecture": ARCHITECTURE,
        "CpuOptions": {"CoreCount": size.cores, "ThreadsPerCore": size.threads_per_core},
        "AmiLaunchIndex": instance.launch_index,
        "LaunchTime": instance.started,
        "State": state_shape(tx, instance),
        "StateReason": _state_reason(tx, instance),
        "Placement": {
            "AvailabilityZone": instance.zone,
            "AvailabilityZoneId": zone_id(instance.zone),
            "GroupName": "",
            "Tenancy": "default",
        },
        "VpcId": network.get("VpcId"),
        "SubnetId": network.get("SubnetId"),
        "PrivateIpAddress": network.get("PrivateIpAddress"),
        "PrivateDnsName": network.get("PrivateDnsName", ""),
        "PublicIpAddress": (network.get("Association") or {}).get("PublicIp"),
        "PublicDnsName": "",
        "SourceDestCheck": network.get("SourceDestCheck"),
        "SecurityGroups": network.get("Groups", []),
        "NetworkInterfaces": interfaces,
        "IamInstanceProfile": _profile(tx, instance),
        "MetadataOptions": metadata_shape(instance.metadata),
        "Monitoring": {"State": "enabled" if instance.monitoring else "disabled"},
        "PlatformDetails": "Linux/UNIX",
        "RootDeviceType": "ebs",
        "VirtualizationType": "hvm",
        "EbsOptimized": instance.ebs_optimized,
        "KeyName": instance.key_name,
        "BlockDeviceMappings": block_device_mappings(tx, instance.id),
        "ProductCodes": [],
        "Tags": tag_list(instance) or None,
    }
    return Settled(shape)
