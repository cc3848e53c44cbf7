"""Route tables and their associations."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from marram.api.ec2.access import access_by_id, all_of, creating, on
from marram.api.ec2.filters import Filters, Reader, described
from marram.api.ec2.kinds import ASSOCIATION, ROUTE_TABLE, SUBNET, VPC
from marram.api.ec2.parameters import Request, required
from marram.api.ec2.routes import ON_TABLE, route_shapes
from marram.api.ec2.tagging import new_tags, tag_list
from marram.api.operation import Access, Call, Replay, Shape, any_resource, operation
from marram.cloud.ec2.records import RouteTable, RouteTableAssociation
from marram.cloud.ec2.removal import remove
from marram.cloud.ec2.route_tables import associate, new_route_table
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

if TYPE_CHECKING:
    from types_boto3_ec2 import type_defs as aws

ASSOCIATED = {"State": "associated"}


def _of_routes(member: str) -> Reader[RouteTable]:
    return lambda tx, table: [route.get(member) for route in route_shapes(tx, table)]


def _of_associations(member: str) -> Reader[RouteTable]:
    return lambda tx, table: [shape[member] for shape in _association_shapes(tx, table)]


FILTERS: Filters[RouteTable] = {
    "route-table-id": "id",
    "vpc-id": "vpc_id",
    "association.main": _of_associations("Main"),
    "association.subnet-id": _of_associations("SubnetId"),
    "association.route-table-id": _of_associations("RouteTableId"),
    "association.route-table-association-id": _of_associations("RouteTableAssociationId"),
    "route.destination-cidr-block": _of_routes("DestinationCidrBlock"),
    "route.gateway-id": _of_routes("GatewayId"),
    "route.nat-gateway-id": _of_routes("NatGatewayId"),
    "route.origin": _of_routes("Origin"),
    "route.state": _of_routes("State"),
}


def _on_association(call: Call, request: Request) -> Iterator[Access]:
    association = ASSOCIATION.find(call, request["AssociationId"])
    yield access_by_id(call, ROUTE_TABLE, association.route_table_id if association else "*")
    if association and association.subnet_id:
        yield access_by_id(call, SUBNET, association.subnet_id)


def _created(call: Call, request: Request, id: str) -> Shape:
    table = ROUTE_TABLE.get(call, id)
    return {"RouteTable": _shape(call.tx, table), "ClientToken": request.get("ClientToken")}


@operation(
    "ec2",
    "CreateRouteTable",
    access=all_of(creating(ROUTE_TABLE), on(VPC, "VpcId")),
    honours=["VpcId", "TagSpecifications"],
    replay=Replay(lambda result: result["RouteTable"]["RouteTableId"], _created),
)
def create_route_table(call: Call, request: aws.CreateRouteTableRequestTypeDef) -> Shape:
    vpc = VPC.use(call, request["VpcId"])
    table = new_route_table(call.tx, vpc, new_tags(request, ROUTE_TABLE))
    return _created(call, request, table.id)


@operation(
    "ec2",
    "DescribeRouteTables",
    access=any_resource,
    honours=["RouteTableIds", "Filters"],
    page_key="RouteTableId",
)
def describe_route_tables(call: Call, request: aws.DescribeRouteTablesRequestTypeDef) -> Shape:
    tables = described(call, request, ROUTE_TABLE, "RouteTableIds", FILTERS)
    return {"RouteTables": [_shape(call.tx, table) for table in tables]}


@operation("ec2", "DeleteRouteTable", access=ON_TABLE, honours=["RouteTableId"])
def delete_route_table(call: Call, request: aws.DeleteRouteTableRequestTypeDef) -> Shape:
    remove(call.tx, ROUTE_TABLE.get(call, request["RouteTableId"]))
    return {}


@operation(
    "ec2",
    "AssociateRouteTable",
    access=all_of(ON_TABLE, on(SUBNET, "SubnetId")),
    honours=["RouteTableId", "SubnetId"],
)
def associate_route_table(call: Call, request: aws.AssociateRouteTableRequestTypeDef) -> Shape:
    subnet = SUBNET.use(call, required(request, "SubnetId"))
    table = _table_in(call, request, subnet.vpc_id)
    association = call.tx.find(RouteTableAssociation, subnet_id=subnet.id)
    if association is None:
        association = associate(call.tx, table, subnet.id)
    elif association.route_table_id != table.id:
        raise AwsError(
            "Resource.AlreadyAssociated",
            f"{subnet.id} is associated with {association.route_table_id} by {association.id}.",
        )
    return {"AssociationId": association.id, "AssociationState": ASSOCIATED}


@operation(
    "ec2",
    "ReplaceRouteTableAssociation",
    access=all_of(ON_TABLE, _on_association),
    honours=["AssociationId", "RouteTableId"],
)
def replace_association(
    call: Call, request: aws.ReplaceRouteTableAssociationRequestTypeDef
) -> Shape:
    former = ASSOCIATION.get(call, request["AssociationId"])
    association = associate(call.tx, _table_in(call, request, former.vpc_id), former.subnet_id)
    return {"NewAssociationId": association.id, "AssociationState": ASSOCIATED}


@operation("ec2", "DisassociateRouteTable", access=_on_association, honours=["AssociationId"])
def disassociate_route_table(
    call: Call, request: aws.DisassociateRouteTableRequestTypeDef
) -> Shape:
    association = ASSOCIATION.get(call, request["AssociationId"])
    if association.subnet_id is None:
        raise AwsError(
            "InvalidParameterValue",
            f"{association.id} is the main association of {association.vpc_id}, "
            "and can only be replaced.",
        )
    call.tx.delete(association)
    return {}


def _table_in(call: Call, request: Request, vpc_id: str) -> RouteTable:
    table = ROUTE_TABLE.use(call, request["RouteTableId"])
    if table.vpc_id != vpc_id:
        raise AwsError("InvalidParameterValue", f"{table.id} is in {table.vpc_id}, not {vpc_id}.")
    return table


def _association_shapes(tx: Transaction, table: RouteTable) -> list[Shape]:
    return [
        {
            "RouteTableAssociationId": association.id,
            "RouteTableId": table.id,
            "SubnetId": association.subnet_id,
            "Main": association.subnet_id is None,
            "AssociationState": ASSOCIATED,
        }
        for association in tx.all(RouteTableAssociation, route_table_id=table.id)
    ]


def _shape(tx: Transaction, table: RouteTable) -> Shape:
    return {
        "RouteTableId": table.id,
        "VpcId": table.vpc_id,
        "OwnerId": table.account,
        "Routes": route_shapes(tx, table),
        "Associations": _association_shapes(tx, table),
        "PropagatingVgws": [],
        "Tags": tag_list(table),
    }
