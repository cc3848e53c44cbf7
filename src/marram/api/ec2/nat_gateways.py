"""Public NAT gateways."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from marram.api.ec2.access import access_to_create, all_of, on
from marram.api.ec2.filters import Filters, described
from marram.api.ec2.kinds import ELASTIC_IP, NAT_GATEWAY, SUBNET
from marram.api.ec2.parameters import Request, required
from marram.api.ec2.tagging import new_tags, tag_list
from marram.api.operation import Access, Call, Replay, Shape, any_resource, operation
from marram.cloud.ec2.nat_gateways import nat_state, new_nat_gateway
from marram.cloud.ec2.records import ElasticIpAssociation, NatGateway
from marram.cloud.transaction import Transaction

if TYPE_CHECKING:
    from types_boto3_ec2 import type_defs as aws

FILTERS: Filters[NatGateway] = {
    "nat-gateway-id": "id",
    "vpc-id": "vpc_id",
    "subnet-id": "subnet_id",
    "state": nat_state,
}


def _on_new_gateway(call: Call, request: Request) -> Iterator[Access]:
    return access_to_create(call, request, NAT_GATEWAY, "CreateNatGateway")


def _created(call: Call, request: Request, id: str) -> Shape:
    gateway = NAT_GATEWAY.get(call, id)
    return {"NatGateway": _shape(call.tx, gateway), "ClientToken": request.get("ClientToken")}


@operation(
    "ec2",
    "CreateNatGateway",
    access=all_of(_on_new_gateway, on(SUBNET, "SubnetId"), on(ELASTIC_IP, "AllocationId")),
    honours=["SubnetId", "AllocationId", "PrivateIpAddress", "TagSpecifications"],
    defaults={"ConnectivityType": "public", "AvailabilityMode": "zonal"},
    replay=Replay(lambda result: result["NatGateway"]["NatGatewayId"], _created),
)
def create_nat_gateway(call: Call, request: aws.CreateNatGatewayRequestTypeDef) -> Shape:
    gateway = new_nat_gateway(
        call.tx,
        SUBNET.use(call, required(request, "SubnetId")),
        ELASTIC_IP.use(call, required(request, "AllocationId")),
        request.get("PrivateIpAddress"),
        new_tags(request, NAT_GATEWAY),
    )
    return _created(call, request, gateway.id)


@operation(
    "ec2",
    "DescribeNatGateways",
    access=any_resource,
    honours=["NatGatewayIds", "Filter"],
    page_key="NatGatewayId",
)
def describe_nat_gateways(call: Call, request: Request) -> Shape:
    usual = {**request, "Filters": request.get("Filter", [])}
    gateways = described(call, usual, NAT_GATEWAY, "NatGatewayIds", FILTERS)
    return {"NatGateways": [_shape(call.tx, gateway) for gateway in gateways]}


@operation(
    "ec2", "DeleteNatGateway", access=on(NAT_GATEWAY, "NatGatewayId"), honours=["NatGatewayId"]
)
def delete_nat_gateway(call: Call, request: aws.DeleteNatGatewayRequestTypeDef) -> Shape:
    gateway = NAT_GATEWAY.get(call, request["NatGatewayId"])
    # A failed one becomes `deleted` too, which is what clients wait for.
    call.tx.update(gateway, desired="deleted", lacked_internet_gateway=False)
    return {"NatGatewayId": gateway.id}


def _shape(tx: Transaction, gateway: NatGateway) -> Shape:
    state = nat_state(tx, gateway)
    association = tx.find(ElasticIpAssociation, interface_id=gateway.interface_id)
    failure = {
        "FailureCode": "Gateway.NotAttached",
        "FailureMessage": f"Network {gateway.vpc_id} has no internet gateway attached.",
    }
    return {
        "NatGatewayId": gateway.id,
        "VpcId": gateway.vpc_id,
        "SubnetId": gateway.subnet_id,
        "State": state,
        "ConnectivityType": "public",
        "AvailabilityMode": "zonal",
        "CreateTime": gateway.created,
        "DeleteTime": gateway.deleted,
        "NatGatewayAddresses": [
            {
                "AllocationId": gateway.allocation_id,
                "AssociationId": association.id if association else None,
                "NetworkInterfaceId": gateway.interface_id,
                "PrivateIp": gateway.private_address,
                "PublicIp": gateway.public_address,
                "IsPrimary": True,
                "Status": {"pending": "associating", "available": "succeeded"}.get(state),
            }
        ],
        "Tags": tag_list(gateway),
        **(failure if state == "failed" else {}),
    }
