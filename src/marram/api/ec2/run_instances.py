"""RunInstances."""

from collections.abc import Iterator
from functools import partial

from marram.api.ec2 import launch_settings
from marram.api.ec2.access import access_by_id, access_to, access_to_create, instance_conditions
from marram.api.ec2.images import cached_image
from marram.api.ec2.instance_attributes import changed_metadata
from marram.api.ec2.instance_shapes import reservation_shapes
from marram.api.ec2.interfaces import configured, primary_address, require_free
from marram.api.ec2.key_pairs import access_to_key
from marram.api.ec2.kinds import GROUP, INSTANCE, INTERFACE, LAUNCH_TEMPLATE, VPC, arn
from marram.api.ec2.launch_network import LaunchNetwork, launch_network
from marram.api.ec2.launch_template_lookup import laid_over, users_template_in, version_of
from marram.api.ec2.launch_volumes import further_volumes
from marram.api.ec2.parameters import Request, required
from marram.api.ec2.volumes import access_to_new_volume
from marram.api.operation import Access, Call, Replay, Shape, operation
from marram.api.pass_role import passing_role
from marram.cloud.ec2.address_pool import AddressPool
from marram.cloud.ec2.instance_types import DEFAULT_TYPE
from marram.cloud.ec2.instances import LaunchSpec, launch
from marram.cloud.ec2.launch_templates import ID_TAG, VERSION_TAG, LaunchTemplateVersion
from marram.cloud.ec2.records import Instance, MetadataOptions, NetworkInterface
from marram.cloud.iam.instance_profiles import find_instance_profile
from marram.cloud.iam.records import InstanceProfile, Role
from marram.cloud.record import new_id
from marram.wire.errors import AwsError

MAX_INSTANCES_A_CALL = 100
MAX_SECONDARIES_A_CALL = 1024
"""Secondary addresses and prefixes together. Nothing else is served while they are chosen."""


def access_to_launch(call: Call, request: Request) -> Iterator[Access]:
    request, version = _with_template(call, request)
    if version:
        yield access_by_id(call, LAUNCH_TEMPLATE, version.template_id)
    if key_name := request.get("KeyName"):
        yield access_to_key(call, key_name)
    instance_type = request.get("InstanceType", DEFAULT_TYPE.name)
    to_create = partial(access_to_create, call, request, action="RunInstances")
    metadata = changed_metadata(MetadataOptions(), request.get("MetadataOptions", {}))
    yield from to_create(INSTANCE, more=instance_conditions(instance_type, metadata))
    image = arn(call.region, "", "image", required(request, "ImageId"))
    yield Access(image, {"ec2:Region": [call.region]})
    network = launch_network(call, request)
    yield access_to(network.subnet)
    yield from (access_by_id(call, GROUP, id) for id in network.group_ids)
    if network.existing:
        yield access_to(network.existing)
    else:
        vpc = arn(call.region, call.account, VPC.name, network.subnet.vpc_id)
        yield from to_create(INTERFACE, more={"ec2:Vpc": [vpc]})
    for volume in further_volumes(request, {}):
        zone = network.subnet.zone
        yield from access_to_new_volume(call, request, "RunInstances", zone, volume.spec)
    profile = _profile(call, request)
    if profile and profile.role_id:
        role = call.tx.require(Role, profile.role_id)
        yield passing_role(role.arn, "ec2.amazonaws.com")


def _reservation(call: Call, request: Request, id: str) -> Shape:
    instances = call.tx.all(Instance, reservation_id=id)
    if not instances:
        message = f"The client token made the reservation {id}, whose instances are terminated."
        raise AwsError("IdempotentInstanceTerminated", message)
    (reservation,) = reservation_shapes(call.tx, instances)
    return reservation


@operation(
    "ec2",
    "RunInstances",
    access=access_to_launch,
    honours=[
        *launch_settings.HONOURED,
        "LaunchTemplate",
        "MinCount",
        "MaxCount",
        "SubnetId",
        "PrivateIpAddress",
    ],
    recorded=launch_settings.RECORDED,
    defaults={**launch_settings.DEFAULTS, "Ipv6AddressCount": 0},
    replay=Replay(lambda result: result["ReservationId"], _reservation),
)
def run_instances(call: Call, request: Request) -> Shape:
    request, version = _with_template(call, request)
    network = launch_network(call, request)
    spec = _spec(call, request, network, version)
    address = primary_address(call, network.subnet, network.specification)
    least, most = _counts(request, only_one=bool(address or network.existing))
    _check_secondaries(network.specification, most)
    most = max(least, min(most, _room(call, network)))
    existing = require_free(network.existing) if network.existing else None
    reservation_id = new_id("r")
    for index in range(most):
        try:
            instance = launch(call.tx, network.subnet, spec, address=address, interface=existing)
        except AwsError:
            # The first launch proved the request, so a later one can only have run out of room.
            if index < least:
                raise
            break
        if not existing:
            _finish_interface(call, instance, network.specification)
        call.tx.update(instance, reservation_id=reservation_id, launch_index=index)
    return _reservation(call, request, reservation_id)


def launch_spec(call: Call, request: Request) -> LaunchSpec:
    """What RunInstances would launch."""
    request, version = _with_template(call, request)
    return _spec(call, request, launch_network(call, request), version)


def _with_template(call: Call, request: Request) -> tuple[Request, LaunchTemplateVersion | None]:
    if not (named := request.get("LaunchTemplate")):
        return request, None
    version = version_of(call, users_template_in(call, named), named.get("Version"))
    return laid_over(version.data, request), version


def _spec(
    call: Call, request: Request, network: LaunchNetwork, version: LaunchTemplateVersion | None
) -> LaunchSpec:
    profile = _profile(call, request)
    settings = launch_settings.plain_settings(request, MetadataOptions())
    if network.existing and settings["interface_tags"]:
        message = f"The launch makes no network-interface to tag, as it uses {network.existing.id}."
        raise AwsError("InvalidParameterValue", message)
    if version:
        settings["tags"] |= {ID_TAG: version.template_id, VERSION_TAG: str(version.number)}
    return LaunchSpec(
        image_id=cached_image(call, required(request, "ImageId")).id,
        instance_type=request.get("InstanceType", DEFAULT_TYPE.name),
        group_ids=network.group_ids,
        key_name=request.get("KeyName") or None,
        instance_profile_id=profile.id if profile else None,
        public_ip=False
        if network.existing
        else network.specification.get("AssociatePublicIpAddress"),
        **settings,
    )


def _finish_interface(call: Call, instance: Instance, specification: Request) -> None:
    interface = call.tx.require(NetworkInterface, instance.interface_id)
    call.tx.update(
        configured(call, interface, specification),
        owner=instance.key if specification.get("DeleteOnTermination", True) else None,
    )


def _counts(request: Request, *, only_one: bool) -> tuple[int, int]:
    least, most = request["MinCount"], request["MaxCount"]
    if not 1 <= least <= most:
        raise AwsError(
            "InvalidParameterValue",
            f"MinCount ({least}) must be at least 1, and no more than MaxCount ({most}).",
        )
    if only_one and most > 1:
        raise AwsError(
            "InvalidParameterCombination",
            f"Only one instance can have a given address or interface, but MaxCount is {most}.",
        )
    if least > MAX_INSTANCES_A_CALL:
        raise AwsError(
            "InstanceLimitExceeded",
            f"One call launches up to {MAX_INSTANCES_A_CALL} instances, but MinCount is {least}.",
        )
    return least, min(most, MAX_INSTANCES_A_CALL)


def _check_secondaries(specification: Request, instances: int) -> None:
    members = ("SecondaryPrivateIpAddressCount", "Ipv4PrefixCount")
    total = instances * sum(specification.get(member, 0) for member in members)
    if total > MAX_SECONDARIES_A_CALL:
        raise AwsError(
            "PrivateIpAddressLimitExceeded",
            f"One call assigns up to {MAX_SECONDARIES_A_CALL} secondary addresses and prefixes, "
            f"but {instances} instances would have {total}.",
        )


def _room(call: Call, network: LaunchNetwork) -> int:
    """How many instances the subnet has single addresses for."""
    secondaries: int = max(0, network.specification.get("SecondaryPrivateIpAddressCount", 0))
    return AddressPool(call.tx, network.subnet).available // (1 + secondaries)


def _profile(call: Call, request: Request) -> InstanceProfile | None:
    given = request.get("IamInstanceProfile", {})
    name_or_arn = given.get("Arn") or given.get("Name")
    if not name_or_arn:
        return None
    profile = find_instance_profile(call.tx, call.account, name_or_arn)
    if profile is None or profile.deleting:
        raise AwsError(
            "InvalidParameterValue",
            f"Invalid IAM Instance Profile: '{name_or_arn}' does not exist in this account.",
        )
    return profile
