"""VPCs and their CIDR blocks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from marram.api.ec2.access import access_to, creating, on
from marram.api.ec2.filters import Filters, always, described
from marram.api.ec2.kinds import VPC
from marram.api.ec2.parameters import Request, attribute_changes, require_attribute, required
from marram.api.ec2.tagging import new_tags, tag_list
from marram.api.operation import Call, Shape, any_resource, operation
from marram.cloud.ec2.default_vpc import create_default_vpc, find_default_vpc
from marram.cloud.ec2.ids import derived_id
from marram.cloud.ec2.records import Vpc
from marram.cloud.ec2.removal import remove
from marram.cloud.ec2.vpcs import add_block, new_vpc, remove_block
from marram.wire.errors import AwsError

if TYPE_CHECKING:
    from types_boto3_ec2 import type_defs as aws

ON_VPC = on(VPC, "VpcId")
FILTERS: Filters[Vpc] = {
    "vpc-id": "id",
    "is-default": "is_default",
    "isDefault": "is_default",
    "state": always("available"),
    **dict.fromkeys(["cidr", "cidr-block", "cidrBlock"], lambda tx, vpc: vpc.cidrs[0]),
    "cidr-block-association.cidr-block": "cidrs",
    "cidr-block-association.association-id": lambda tx, vpc: _blocks(vpc).keys(),
    "cidr-block-association.state": always("associated"),
}


@operation(
    "ec2",
    "CreateVpc",
    access=creating(VPC),
    honours=["CidrBlock", "TagSpecifications"],
    defaults={"InstanceTenancy": "default"},
)
def create_vpc(call: Call, request: aws.CreateVpcRequestTypeDef) -> Shape:
    cidr = required(request, "CidrBlock")
    return {
        "Vpc": _shape(new_vpc(call.tx, call.account, call.region, cidr, new_tags(request, VPC)))
    }


@operation("ec2", "CreateDefaultVpc", access=any_resource)
def create_default(call: Call, request: aws.CreateDefaultVpcRequestTypeDef) -> Shape:
    return {"Vpc": _shape(create_default_vpc(call.tx, call.account, call.region))}


@operation(
    "ec2", "DescribeVpcs", access=any_resource, honours=["VpcIds", "Filters"], page_key="VpcId"
)
def describe_vpcs(call: Call, request: aws.DescribeVpcsRequestTypeDef) -> Shape:
    return {"Vpcs": [_shape(vpc) for vpc in described(call, request, VPC, "VpcIds", FILTERS)]}


@operation("ec2", "DeleteVpc", access=ON_VPC, honours=["VpcId"])
def delete_vpc(call: Call, request: aws.DeleteVpcRequestTypeDef) -> Shape:
    remove(call.tx, VPC.get(call, request["VpcId"]))
    return {}


@operation("ec2", "DescribeVpcAttribute", access=ON_VPC, honours=["VpcId", "Attribute"])
def describe_vpc_attribute(call: Call, request: aws.DescribeVpcAttributeRequestTypeDef) -> Shape:
    vpc = VPC.get(call, request["VpcId"])
    member, value = {
        "enableDnsSupport": ("EnableDnsSupport", vpc.dns_support),
        "enableDnsHostnames": ("EnableDnsHostnames", vpc.dns_hostnames),
        "enableNetworkAddressUsageMetrics": (
            "EnableNetworkAddressUsageMetrics",
            vpc.address_usage_metrics,
        ),
    }[request["Attribute"]]
    return {"VpcId": vpc.id, member: {"Value": value}}


@operation(
    "ec2",
    "ModifyVpcAttribute",
    access=ON_VPC,
    honours=["VpcId", "EnableDnsSupport", "EnableDnsHostnames"],
    recorded=["EnableNetworkAddressUsageMetrics"],
)
def modify_vpc_attribute(call: Call, request: aws.ModifyVpcAttributeRequestTypeDef) -> Shape:
    require_attribute(request, "VpcId")
    changes = attribute_changes(
        request,
        dns_support="EnableDnsSupport",
        dns_hostnames="EnableDnsHostnames",
        address_usage_metrics="EnableNetworkAddressUsageMetrics",
    )
    call.tx.update(VPC.get(call, request["VpcId"]), **changes)
    return {}


@operation("ec2", "AssociateVpcCidrBlock", access=ON_VPC, honours=["VpcId", "CidrBlock"])
def associate_block(call: Call, request: aws.AssociateVpcCidrBlockRequestTypeDef) -> Shape:
    vpc = add_block(call.tx, VPC.use(call, request["VpcId"]), required(request, "CidrBlock"))
    association = _association(*_blocks(vpc).popitem(), "associated")
    return {"VpcId": vpc.id, "CidrBlockAssociation": association}


@operation(
    "ec2",
    "DisassociateVpcCidrBlock",
    access=lambda call, request: [access_to(_associated_vpc(call, request))],
    honours=["AssociationId"],
)
def disassociate_block(call: Call, request: aws.DisassociateVpcCidrBlockRequestTypeDef) -> Shape:
    vpc, id = _associated_vpc(call, request), request["AssociationId"]
    cidr = _blocks(vpc)[id]
    remove_block(call.tx, vpc, cidr)
    return {"VpcId": vpc.id, "CidrBlockAssociation": _association(id, cidr, "disassociated")}


def default_vpc(call: Call) -> Vpc:
    """The VPC of a request that names none."""
    if vpc := find_default_vpc(call.tx, call.account, call.region):
        return vpc
    raise AwsError(
        "VPCIdNotSpecified",
        f"There is no default VPC in {call.region}. Give ids, or call CreateDefaultVpc.",
    )


def _associated_vpc(call: Call, request: Request) -> Vpc:
    id = request["AssociationId"]
    for vpc in VPC.all(call):
        if id in _blocks(vpc):
            return vpc
    raise AwsError(
        "InvalidVpcCidrBlockAssociationID.NotFound",
        f"The CIDR block association '{id}' does not exist.",
    )


def _blocks(vpc: Vpc) -> dict[str, str]:
    return {derived_id("vpc-cidr-assoc", vpc.id, cidr): cidr for cidr in vpc.cidrs}


def _association(id: str, cidr: str, state: str) -> Shape:
    return {"AssociationId": id, "CidrBlock": cidr, "CidrBlockState": {"State": state}}


def _shape(vpc: Vpc) -> Shape:
    return {
        "VpcId": vpc.id,
        "OwnerId": vpc.account,
        "State": "available",
        "CidrBlock": vpc.cidrs[0],
        "CidrBlockAssociationSet": [
            _association(id, cidr, "associated") for id, cidr in _blocks(vpc).items()
        ],
        "DhcpOptionsId": "default",
        "InstanceTenancy": "default",
        "IsDefault": vpc.is_default,
        "Tags": tag_list(vpc) or None,
    }
