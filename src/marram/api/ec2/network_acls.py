"""Network ACLs and their associations. Every subnet has exactly one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from marram.api.ec2.access import access_to, all_of, creating, on
from marram.api.ec2.filters import Filters, Reader, described
from marram.api.ec2.kinds import NETWORK_ACL, SUBNET, VPC
from marram.api.ec2.network_acl_entries import ON_ACL, entry_shapes
from marram.api.ec2.parameters import Request
from marram.api.ec2.tagging import new_tags, tag_list
from marram.api.operation import Access, Call, Replay, Shape, any_resource, operation
from marram.cloud.ec2.ids import derived_id
from marram.cloud.ec2.network_acls import acl_of, subnets_of
from marram.cloud.ec2.records import NetworkAcl, Subnet
from marram.cloud.ec2.removal import remove
from marram.cloud.record import new_id
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

if TYPE_CHECKING:
    from types_boto3_ec2 import type_defs as aws


def _of_associations(member: str) -> Reader[NetworkAcl]:
    return lambda tx, acl: [shape[member] for shape in _association_shapes(tx, acl)]


def _of_entries(member: str) -> Reader[NetworkAcl]:
    return lambda tx, acl: [shape[member] for shape in entry_shapes(acl)]


FILTERS: Filters[NetworkAcl] = {
    "network-acl-id": "id",
    "vpc-id": "vpc_id",
    "default": "is_default",
    "association.association-id": _of_associations("NetworkAclAssociationId"),
    "association.network-acl-id": _of_associations("NetworkAclId"),
    "association.subnet-id": _of_associations("SubnetId"),
    "entry.cidr": _of_entries("CidrBlock"),
    "entry.ipv6-cidr": _of_entries("Ipv6CidrBlock"),
    "entry.egress": _of_entries("Egress"),
    "entry.protocol": _of_entries("Protocol"),
    "entry.rule-action": _of_entries("RuleAction"),
    "entry.rule-number": _of_entries("RuleNumber"),
}


def _on_association(call: Call, request: Request) -> Iterator[Access]:
    yield access_to(_associated_subnet(call, request))


def _created(call: Call, request: Request, id: str) -> Shape:
    acl = NETWORK_ACL.get(call, id)
    return {"NetworkAcl": _shape(call.tx, acl), "ClientToken": request.get("ClientToken")}


@operation(
    "ec2",
    "CreateNetworkAcl",
    access=all_of(creating(NETWORK_ACL), on(VPC, "VpcId")),
    honours=["VpcId", "TagSpecifications"],
    replay=Replay(lambda result: result["NetworkAcl"]["NetworkAclId"], _created),
)
def create_network_acl(call: Call, request: aws.CreateNetworkAclRequestTypeDef) -> Shape:
    acl = NetworkAcl(
        id=new_id("acl"),
        account=call.account,
        region=call.region,
        tags=new_tags(request, NETWORK_ACL),
        vpc_id=VPC.use(call, request["VpcId"]).id,
        is_default=False,
        entries=(),
    )
    return _created(call, request, call.tx.put(acl).id)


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


@operation("ec2", "DeleteNetworkAcl", access=ON_ACL, honours=["NetworkAclId"])
def delete_network_acl(call: Call, request: aws.DeleteNetworkAclRequestTypeDef) -> Shape:
    acl = NETWORK_ACL.get(call, request["NetworkAclId"])
    if acl.is_default:
        raise AwsError(
            "InvalidParameterValue",
            f"{acl.id} is the default network ACL of {acl.vpc_id}, and cannot be deleted.",
        )
    remove(call.tx, acl)
    return {}


@operation(
    "ec2",
    "ReplaceNetworkAclAssociation",
    access=all_of(ON_ACL, _on_association),
    honours=["AssociationId", "NetworkAclId"],
)
def replace_association(
    call: Call, request: aws.ReplaceNetworkAclAssociationRequestTypeDef
) -> Shape:
    subnet, acl = _associated_subnet(call, request), NETWORK_ACL.use(call, request["NetworkAclId"])
    if acl.vpc_id != subnet.vpc_id:
        raise AwsError(
            "InvalidParameterValue",
            f"{acl.id} is in {acl.vpc_id}, but {subnet.id} is in {subnet.vpc_id}.",
        )
    call.tx.update(subnet, network_acl_id=acl.id)
    return {"NewAssociationId": _association_id(acl, subnet)}


def _associated_subnet(call: Call, request: Request) -> Subnet:
    id = request["AssociationId"]
    for subnet in SUBNET.all(call):
        if _association_id(acl_of(call.tx, subnet), subnet) == id:
            return subnet
    raise AwsError(
        "InvalidAssociationID.NotFound", f"The network ACL association '{id}' does not exist."
    )


def _association_id(acl: NetworkAcl, subnet: Subnet) -> str:
    return derived_id("aclassoc", acl.id, subnet.id)


def _association_shapes(tx: Transaction, acl: NetworkAcl) -> list[Shape]:
    return [
        {
            "NetworkAclAssociationId": _association_id(acl, subnet),
            "NetworkAclId": acl.id,
            "SubnetId": subnet.id,
        }
        for subnet in subnets_of(tx, acl)
    ]


def _shape(tx: Transaction, acl: NetworkAcl) -> Shape:
    return {
        "NetworkAclId": acl.id,
        "VpcId": acl.vpc_id,
        "OwnerId": acl.account,
        "IsDefault": acl.is_default,
        "Entries": entry_shapes(acl),
        "Associations": _association_shapes(tx, acl),
        "Tags": tag_list(acl),
    }
