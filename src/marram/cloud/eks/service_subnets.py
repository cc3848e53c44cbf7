"""Where a plain Service's load balancer goes, chosen as AWS's cloud provider chooses."""

from collections.abc import Collection

from marram.cloud.ec2.records import InternetGateway, Subnet
from marram.cloud.ec2.route_tables import routes_of
from marram.cloud.eks.records import Cluster
from marram.cloud.eks.services import BalancedService
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown

CLUSTER_TAG = "kubernetes.io/cluster/"


def subnets_for(
    tx: Transaction, cluster: Cluster, service: BalancedService, in_use: Collection[str]
) -> list[Subnet]:
    """One in each zone. A zone keeps the one that is `in_use`, since a move drops connections."""
    subnets = tx.all(Subnet, vpc_id=cluster.vpc_id)
    if service.subnets:
        return [_named(cluster, subnets, name) for name in service.subnets]
    role = "kubernetes.io/role/internal-elb" if service.internal else "kubernetes.io/role/elb"
    own = CLUSTER_TAG + cluster.name
    usable = [
        subnet
        for subnet in subnets
        if own in subnet.tags or not any(key.startswith(CLUSTER_TAG) for key in subnet.tags)
        if service.internal or _is_public(tx, subnet)
    ]
    kept = [subnet for subnet in subnets if subnet.id in in_use]
    if not usable and not kept:
        route = "" if service.internal else "has a route to an internet gateway and "
        message = f"No subnet of {cluster.vpc_id} {route}is free of other clusters' tags."
        raise AwsError("InvalidSubnet", message)
    usable.sort(key=lambda subnet: (role not in subnet.tags, own not in subnet.tags, subnet.id))
    return list({subnet.zone: subnet for subnet in reversed(kept + usable)}.values())


def _named(cluster: Cluster, subnets: list[Subnet], name: str) -> Subnet:
    for subnet in subnets:
        if name in (subnet.id, subnet.tags.get("Name")):
            return subnet
    raise AwsError("SubnetNotFound", f"{cluster.vpc_id} has no subnet {shown(name)}.")


def _is_public(tx: Transaction, subnet: Subnet) -> bool:
    return any(tx.get(InternetGateway, route.gateway_id) for route in routes_of(tx, subnet))
