"""Subnets."""

from __future__ import annotations

from typing import TYPE_CHECKING

from marram.api.ec2.access import all_of, creating, on
from marram.api.ec2.filters import Filters, always, described
from marram.api.ec2.kinds import SUBNET, VPC, arn_of
from marram.api.ec2.parameters import attribute_changes, require_attribute, required
from marram.api.ec2.tagging import new_tags, tag_list
from marram.api.ec2.zones import requested_zone
from marram.api.operation import Call, Shape, any_resource, operation
from marram.cloud.ec2.address_pool import AddressPool
from marram.cloud.ec2.records import Subnet
from marram.cloud.ec2.removal import remove
from marram.cloud.ec2.subnets import new_subnet
from marram.cloud.ec2.zones import zone_id, zone_names
from marram.cloud.transaction import Transaction

if TYPE_CHECKING:
    from types_boto3_ec2 import type_defs as aws

FILTERS: Filters[Subnet] = {
    "subnet-id": "id",
    "subnet-arn": lambda tx, subnet: arn_of(subnet),
    "vpc-id": "vpc_id",
    "state": always("available"),
    **dict.fromkeys(["cidr-block", "cidr", "cidrBlock"], "cidr"),
    **dict.fromkeys(["availability-zone", "availabilityZone"], "zone"),
    **dict.fromkeys(["default-for-az", "defaultForAz"], "is_default"),
    "availability-zone-id": lambda tx, subnet: zone_id(subnet.zone),
    "available-ip-address-count": lambda tx, subnet: AddressPool(tx, subnet).available,
    "map-public-ip-on-launch": "map_public_ip",
}


@operation(
    "ec2",
    "CreateSubnet",
    access=all_of(creating(SUBNET), on(VPC, "VpcId")),
    honours=["VpcId", "CidrBlock", "AvailabilityZone", "AvailabilityZoneId", "TagSpecifications"],
)
def create_subnet(call: Call, request: aws.CreateSubnetRequestTypeDef) -> Shape:
    vpc = VPC.use(call, request["VpcId"])
    zone = requested_zone(call, request) or min(
        zone_names(call.region), key=lambda zone: len(call.tx.all(Subnet, vpc_id=vpc.id, zone=zone))
    )
    cidr, tags = required(request, "CidrBlock"), new_tags(request, SUBNET)
    return {"Subnet": _shape(call.tx, new_subnet(call.tx, vpc, cidr, zone, tags))}


@operation(
    "ec2",
    "DescribeSubnets",
    access=any_resource,
    honours=["SubnetIds", "Filters"],
    page_key="SubnetId",
)
def describe_subnets(call: Call, request: aws.DescribeSubnetsRequestTypeDef) -> Shape:
    subnets = described(call, request, SUBNET, "SubnetIds", FILTERS)
    return {"Subnets": [_shape(call.tx, subnet) for subnet in subnets]}


@operation(
    "ec2",
    "ModifySubnetAttribute",
    access=on(SUBNET, "SubnetId"),
    honours=["SubnetId", "MapPublicIpOnLaunch"],
    defaults={"PrivateDnsHostnameTypeOnLaunch": "ip-name"},
)
def modify_subnet_attribute(call: Call, request: aws.ModifySubnetAttributeRequestTypeDef) -> Shape:
    require_attribute(request, "SubnetId")
    changes = attribute_changes(request, map_public_ip="MapPublicIpOnLaunch")
    call.tx.update(SUBNET.get(call, request["SubnetId"]), **changes)
    return {}


@operation("ec2", "DeleteSubnet", access=on(SUBNET, "SubnetId"), honours=["SubnetId"])
def delete_subnet(call: Call, request: aws.DeleteSubnetRequestTypeDef) -> Shape:
    remove(call.tx, SUBNET.get(call, request["SubnetId"]))
    return {}


def _shape(tx: Transaction, subnet: Subnet) -> Shape:
    return {
        "SubnetId": subnet.id,
        "SubnetArn": arn_of(subnet),
        "VpcId": subnet.vpc_id,
        "OwnerId": subnet.account,
        "State": "available",
        "CidrBlock": subnet.cidr,
        "AvailabilityZone": subnet.zone,
        "AvailabilityZoneId": zone_id(subnet.zone),
        "AvailableIpAddressCount": AddressPool(tx, subnet).available,
        "DefaultForAz": subnet.is_default,
        "MapPublicIpOnLaunch": subnet.map_public_ip,
        "MapCustomerOwnedIpOnLaunch": False,
        "AssignIpv6AddressOnCreation": False,
        "Ipv6CidrBlockAssociationSet": [],
        "Ipv6Native": False,
        "EnableDns64": False,
        "PrivateDnsNameOptionsOnLaunch": {
            "HostnameType": "ip-name",
            "EnableResourceNameDnsARecord": False,
            "EnableResourceNameDnsAAAARecord": False,
        },
        "Tags": tag_list(subnet) or None,
    }
