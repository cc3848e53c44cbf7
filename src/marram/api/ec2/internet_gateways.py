"""Internet gateways."""

from __future__ import annotations

from typing import TYPE_CHECKING

from marram.api.ec2.access import all_of, creating, on
from marram.api.ec2.filters import Filters, described
from marram.api.ec2.kinds import GATEWAY, VPC
from marram.api.ec2.tagging import new_tags, tag_list
from marram.api.operation import Call, Shape, any_resource, operation
from marram.cloud.ec2.public_addresses import public_address_of
from marram.cloud.ec2.records import InternetGateway, NetworkInterface
from marram.cloud.ec2.removal import remove
from marram.cloud.record import new_id
from marram.wire.errors import AwsError

if TYPE_CHECKING:
    from types_boto3_ec2 import type_defs as aws

ON_GATEWAY = on(GATEWAY, "InternetGatewayId")
ON_BOTH = all_of(ON_GATEWAY, on(VPC, "VpcId"))
FILTERS: Filters[InternetGateway] = {
    "internet-gateway-id": "id",
    "attachment.vpc-id": "vpc_id",
    "attachment.state": lambda tx, gateway: gateway.vpc_id and "available",
}


@operation("ec2", "CreateInternetGateway", access=creating(GATEWAY), honours=["TagSpecifications"])
def create_gateway(call: Call, request: aws.CreateInternetGatewayRequestTypeDef) -> Shape:
    gateway = InternetGateway(
        id=new_id("igw"), account=call.account, region=call.region, tags=new_tags(request, GATEWAY)
    )
    return {"InternetGateway": _shape(call.tx.put(gateway))}


@operation(
    "ec2",
    "DescribeInternetGateways",
    access=any_resource,
    honours=["InternetGatewayIds", "Filters"],
    page_key="InternetGatewayId",
)
def describe_gateways(call: Call, request: aws.DescribeInternetGatewaysRequestTypeDef) -> Shape:
    gateways = described(call, request, GATEWAY, "InternetGatewayIds", FILTERS)
    return {"InternetGateways": [_shape(gateway) for gateway in gateways]}


@operation("ec2", "AttachInternetGateway", access=ON_BOTH, honours=["InternetGatewayId", "VpcId"])
def attach_gateway(call: Call, request: aws.AttachInternetGatewayRequestTypeDef) -> Shape:
    gateway = GATEWAY.use(call, request["InternetGatewayId"])
    vpc = VPC.use(call, request["VpcId"])
    if gateway.vpc_id:
        raise AwsError(
            "Resource.AlreadyAssociated", f"{gateway.id} is already attached to {gateway.vpc_id}."
        )
    if other := call.tx.find(InternetGateway, vpc_id=vpc.id):
        raise AwsError(
            "InvalidParameterValue", f"{vpc.id} already has the internet gateway {other.id}."
        )
    call.tx.update(gateway, vpc_id=vpc.id)
    return {}


@operation("ec2", "DetachInternetGateway", access=ON_BOTH, honours=["InternetGatewayId", "VpcId"])
def detach_gateway(call: Call, request: aws.DetachInternetGatewayRequestTypeDef) -> Shape:
    gateway, vpc_id = GATEWAY.get(call, request["InternetGatewayId"]), request["VpcId"]
    if gateway.vpc_id != vpc_id:
        raise AwsError("Gateway.NotAttached", f"{gateway.id} is not attached to {vpc_id}.")
    for interface in call.tx.all(NetworkInterface, vpc_id=vpc_id):
        if address := public_address_of(call.tx, interface.id):
            raise AwsError(
                "DependencyViolation",
                f"{vpc_id} has the public address {address} mapped to {interface.id}. "
                "Unmap it before detaching the gateway.",
            )
    call.tx.update(gateway, vpc_id=None)
    return {}


@operation("ec2", "DeleteInternetGateway", access=ON_GATEWAY, honours=["InternetGatewayId"])
def delete_gateway(call: Call, request: aws.DeleteInternetGatewayRequestTypeDef) -> Shape:
    gateway = GATEWAY.get(call, request["InternetGatewayId"])
    if gateway.vpc_id:
        raise AwsError(
            "DependencyViolation", f"{gateway.id} is attached to {gateway.vpc_id}. Detach it first."
        )
    remove(call.tx, gateway)
    return {}


def _shape(gateway: InternetGateway) -> Shape:
    return {
        "InternetGatewayId": gateway.id,
        "OwnerId": gateway.account,
        "Attachments": [{"VpcId": gateway.vpc_id, "State": "available"}] if gateway.vpc_id else [],
        "Tags": tag_list(gateway),
    }
