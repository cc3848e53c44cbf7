"""Each VPC's default network ACL, which allows everything."""

from __future__ import annotations

from typing import TYPE_CHECKING

from marram.api.ec2.filters import Filters, always, described
from marram.api.ec2.kinds import NETWORK_ACL
from marram.api.ec2.tagging import tag_list
from marram.api.operation import Call, Shape, any_resource, operation
from marram.cloud.ec2.ids import derived_id
from marram.cloud.ec2.records import NetworkAcl, Subnet
from marram.cloud.ec2.security_groups import ALL_PROTOCOLS, ANYWHERE
from marram.cloud.transaction import Transaction

if TYPE_CHECKING:
    from types_boto3_ec2 import type_defs as aws

ENTRIES = [
    {
        "RuleNumber": number,
        "RuleAction": action,
        "Egress": egress,
        "Protocol": ALL_PROTOCOLS,
        "CidrBlock": ANYWHERE,
    }
    for egress in (True, False)
    for number, action in ((100, "allow"), (32767, "deny"))
]
FILTERS: Filters[NetworkAcl] = {
    "network-acl-id": "id",
    "vpc-id": "vpc_id",
    "default": always(True),
    "association.association-id": lambda tx, acl: _associations(tx, acl).keys(),
    "association.subnet-id": lambda tx, acl: _associations(tx, acl).values(),
}


@operation(
    "ec2",
    "DescribeNetworkAcls",
    access=any_resource,
    honours=["NetworkAclIds", "Filters"],
    page_key="NetworkAclId",
)
def describe_network_acls(call: Call, request: aws.DescribeNetworkAclsRequestTypeDef) -> Shape:
    acls = described(call, request, NETWORK_ACL, "NetworkAclIds", FILTERS)
    return {"NetworkAcls": [_shape(call.tx, acl) for acl in acls]}


def _associations(tx: Transaction, acl: NetworkAcl) -> dict[str, str]:
    subnets = tx.all(Subnet, vpc_id=acl.vpc_id)
    return {derived_id("aclassoc", acl.id, subnet.id): subnet.id for subnet in subnets}


def _shape(tx: Transaction, acl: NetworkAcl) -> Shape:
    return {
        "NetworkAclId": acl.id,
        "VpcId": acl.vpc_id,
        "OwnerId": acl.account,
        "IsDefault": True,
        "Entries": ENTRIES,
        "Associations": [
            {"NetworkAclAssociationId": id, "NetworkAclId": acl.id, "SubnetId": subnet_id}
            for id, subnet_id in _associations(tx, acl).items()
        ],
        "Tags": tag_list(acl),
    }
