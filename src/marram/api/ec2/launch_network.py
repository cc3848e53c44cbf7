"""Where RunInstances puts an instance, from either of the request's two ways of saying it."""

from dataclasses import dataclass

from marram.api.ec2.interfaces import ADDRESS_MEMBERS
from marram.api.ec2.kinds import INTERFACE, SUBNET
from marram.api.ec2.parameters import Request, at_most_one
from marram.api.ec2.security_groups import launch_group_ids
from marram.api.ec2.vpcs import default_vpc
from marram.api.ec2.zones import requested_zone
from marram.api.operation import Call
from marram.cloud.ec2.interfaces import usable_groups
from marram.cloud.ec2.records import NetworkInterface, Subnet
from marram.wire.errors import AwsError

INSTANCE_LEVEL_MEMBERS = ["SubnetId", "SecurityGroupIds", "SecurityGroups", "PrivateIpAddress"]
NEW_INTERFACE_MEMBERS = [
    *ADDRESS_MEMBERS,
    "SubnetId",
    "Groups",
    "PrivateIpAddress",
    "Description",
    "AssociatePublicIpAddress",
    "DeleteOnTermination",
]


@dataclass(frozen=True)
class LaunchNetwork:
    subnet: Subnet
    group_ids: tuple[str, ...]
    specification: Request
    """The interface, in the form of an item of NetworkInterfaces."""
    existing: NetworkInterface | None = None


def launch_network(call: Call, request: Request) -> LaunchNetwork:
    specification = _specification(request)
    zone = requested_zone(call, request.get("Placement", {}))
    if id := specification.get("NetworkInterfaceId"):
        for member in NEW_INTERFACE_MEMBERS:
            at_most_one(specification, "NetworkInterfaceId", member)
        interface = INTERFACE.use(call, id)
        subnet = _subnet(call, interface.subnet_id, zone)
        return LaunchNetwork(subnet, interface.group_ids, specification, interface)
    subnet = _subnet(call, specification.get("SubnetId"), zone)
    ids, names = specification.get("Groups", []), request.get("SecurityGroups", [])
    group_ids = launch_group_ids(call, subnet.vpc_id, ids, names)
    return LaunchNetwork(subnet, usable_groups(call.tx, subnet.vpc_id, group_ids), specification)


def _specification(request: Request) -> Request:
    for member in INSTANCE_LEVEL_MEMBERS:
        at_most_one(request, "NetworkInterfaces", member)
    listed: list[Request] = request.get("NetworkInterfaces", [])
    if len(listed) > 1 or any(item.get("DeviceIndex") for item in listed):
        raise AwsError(
            "InvalidParameterValue",
            "An instance has one network interface in Marram, whose DeviceIndex is 0.",
        )
    if listed:
        return listed[0]
    return {
        "SubnetId": request.get("SubnetId"),
        "Groups": request.get("SecurityGroupIds", []),
        "PrivateIpAddress": request.get("PrivateIpAddress"),
    }


def _subnet(call: Call, id: str | None, zone: str | None) -> Subnet:
    subnet = SUBNET.use(call, id) if id else _default_subnet(call, zone)
    if zone not in (None, subnet.zone):
        raise AwsError("InvalidParameterValue", f"{subnet.id} is in {subnet.zone}, not in {zone}.")
    return subnet


def _default_subnet(call: Call, zone: str | None) -> Subnet:
    vpc = default_vpc(call)
    for subnet in call.tx.all(Subnet, vpc_id=vpc.id, is_default=True):
        if zone in (None, subnet.zone):
            return subnet
    raise AwsError(
        "MissingInput", f"{vpc.id} has no default subnet in {zone or call.region}. Give a SubnetId."
    )
