"""The routes in a table. Beside the local ones, they lead to an internet or NAT gateway."""

from __future__ import annotations

from typing import TYPE_CHECKING

from marram.api.ec2.access import on
from marram.api.ec2.kinds import GATEWAY, NAT_GATEWAY, ROUTE_TABLE
from marram.api.ec2.parameters import Request, at_most_one, required
from marram.api.operation import Call, Shape, operation
from marram.cloud.ec2.cidrs import parse_block
from marram.cloud.ec2.records import InternetGateway, NatGateway, Route, RouteTable, Vpc
from marram.cloud.ec2.route_tables import live_gateway_ids
from marram.cloud.ec2.subnets import within
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

if TYPE_CHECKING:
    from types_boto3_ec2 import type_defs as aws

MAX_ROUTES = 500
ON_TABLE = on(ROUTE_TABLE, "RouteTableId")
ROUTE_MEMBERS = ["RouteTableId", "DestinationCidrBlock"]
TARGET_MEMBERS = ["GatewayId", "NatGatewayId"]
LOCAL = "local"


@operation("ec2", "CreateRoute", access=ON_TABLE, honours=[*ROUTE_MEMBERS, *TARGET_MEMBERS])
def create_route(call: Call, request: aws.CreateRouteRequestTypeDef) -> Shape:
    table, destination = _table_and_destination(call, request)
    route = Route(destination=destination, gateway_id=_gateway_id(call, request, table))
    if any(other.destination == destination for other in table.routes):
        raise AwsError("RouteAlreadyExists", f"{table.id} already has a route to {destination}.")
    if len(table.routes) >= MAX_ROUTES:
        raise AwsError("RouteLimitExceeded", f"{table.id} may have {MAX_ROUTES} routes.")
    call.tx.update(table, routes=(*table.routes, route))
    return {"Return": True}


@operation("ec2", "ReplaceRoute", access=ON_TABLE, honours=[*ROUTE_MEMBERS, *TARGET_MEMBERS])
def replace_route(call: Call, request: aws.ReplaceRouteRequestTypeDef) -> Shape:
    table, destination = _table_and_destination(call, request)
    route = Route(destination=destination, gateway_id=_gateway_id(call, request, table))
    call.tx.update(table, routes=(*_routes_without(table, destination), route))
    return {}


@operation("ec2", "DeleteRoute", access=ON_TABLE, honours=ROUTE_MEMBERS)
def delete_route(call: Call, request: aws.DeleteRouteRequestTypeDef) -> Shape:
    table, destination = _table_and_destination(call, request)
    call.tx.update(table, routes=_routes_without(table, destination))
    return {}


def route_shapes(tx: Transaction, table: RouteTable) -> list[Shape]:
    live = {LOCAL, *live_gateway_ids(tx, table.vpc_id)}
    local = [Route(destination=c, gateway_id=LOCAL) for c in tx.require(Vpc, table.vpc_id).cidrs]
    return [
        {
            "DestinationCidrBlock": route.destination,
            "NatGatewayId" if _is_nat(route) else "GatewayId": route.gateway_id,
            "Origin": "CreateRouteTable" if route in local else "CreateRoute",
            "State": "active" if route.gateway_id in live else "blackhole",
        }
        for route in (*local, *table.routes)
    ]


def _is_nat(route: Route) -> bool:
    return route.gateway_id.startswith(NAT_GATEWAY.prefix + "-")


def _table_and_destination(call: Call, request: Request) -> tuple[RouteTable, str]:
    table = ROUTE_TABLE.get(call, request["RouteTableId"])
    destination = parse_block(required(request, "DestinationCidrBlock"))
    if within(call.tx.require(Vpc, table.vpc_id), destination):
        raise AwsError(
            "InvalidParameterValue",
            f"{destination} is within {table.vpc_id}, whose local routes cannot be changed.",
        )
    return table, str(destination)


def _gateway_id(call: Call, request: Request, table: RouteTable) -> str:
    at_most_one(request, *TARGET_MEMBERS)
    gateway: InternetGateway | NatGateway | None
    if id := request.get("NatGatewayId"):
        gateway = NAT_GATEWAY.find(call, id)
        if gateway is None or gateway.desired == "deleted":
            raise AwsError(
                "InvalidNatGatewayID.NotFound", f"The NAT gateway '{id}' does not exist."
            )
    else:
        id = required(request, "GatewayId")
        gateway = GATEWAY.find(call, id)
        if gateway is None:
            raise AwsError("InvalidGatewayID.NotFound", f"The gateway '{id}' does not exist.")
    if gateway.vpc_id != table.vpc_id:
        raise AwsError(
            "InvalidParameterValue",
            f"{table.id} and {id} belong to different networks: "
            f"the gateway is not attached to {table.vpc_id}.",
        )
    return gateway.id


def _routes_without(table: RouteTable, destination: str) -> tuple[Route, ...]:
    others = tuple(route for route in table.routes if route.destination != destination)
    if others == table.routes:
        raise AwsError("InvalidRoute.NotFound", f"{table.id} has no route to {destination}.")
    return others
