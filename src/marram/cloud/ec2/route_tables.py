"""Route tables, and which subnets they serve."""

from collections.abc import Mapping

from marram.cloud.ec2.records import (
    InternetGateway,
    NatGateway,
    Route,
    RouteTable,
    RouteTableAssociation,
    Subnet,
    Vpc,
)
from marram.cloud.record import new_id
from marram.cloud.transaction import Transaction


def new_route_table(tx: Transaction, vpc: Vpc, tags: Mapping[str, str]) -> RouteTable:
    return tx.put(
        RouteTable(
            id=new_id("rtb"), account=vpc.account, region=vpc.region, tags=dict(tags), vpc_id=vpc.id
        )
    )


def routes_of(tx: Transaction, subnet: Subnet) -> tuple[Route, ...]:
    """Those of its own table, or else of its VPC's main one."""
    association = tx.find(RouteTableAssociation, subnet_id=subnet.id) or tx.find(
        RouteTableAssociation, vpc_id=subnet.vpc_id, subnet_id=None
    )
    return tx.require(RouteTable, association.route_table_id).routes if association else ()


def live_gateway_ids(tx: Transaction, vpc_id: str) -> set[str]:
    """A route to any other gateway is a black hole."""
    return {
        *(gateway.id for gateway in tx.all(InternetGateway, vpc_id=vpc_id)),
        *(gateway.id for gateway in tx.all(NatGateway, vpc_id=vpc_id, desired="available")),
    }


def associate(tx: Transaction, table: RouteTable, subnet_id: str | None) -> RouteTableAssociation:
    """Make `table` serve a subnet, or with None be the main one, in place of any that did."""
    owner = Subnet.key_of(subnet_id) if subnet_id else Vpc.key_of(table.vpc_id)
    former = tx.find(RouteTableAssociation, owner=owner)
    if former:
        tx.delete(former)
    if subnet_id is None:
        # Whichever table is the main one goes with its VPC.
        if former:
            tx.update(tx.require(RouteTable, former.route_table_id), owner=None)
        tx.update(table, owner=owner)
    return tx.put(
        RouteTableAssociation(
            id=new_id("rtbassoc"),
            account=table.account,
            region=table.region,
            owner=owner,
            vpc_id=table.vpc_id,
            route_table_id=table.id,
            subnet_id=subnet_id,
        )
    )
