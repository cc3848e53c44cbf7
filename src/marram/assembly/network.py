"""A cluster's VPC: two public subnets, and a route to an internet gateway."""

from __future__ import annotations

from typing import TYPE_CHECKING

from marram.assembly import TAG
from marram.assembly.clients import Aws, tolerating

if TYPE_CHECKING:
    from types_boto3_ec2.literals import ResourceTypeType
    from types_boto3_ec2.type_defs import FilterTypeDef, TagSpecificationTypeDef, TagTypeDef

_VPC = "10.42.0.0/16"
_SUBNETS = {"a": "10.42.0.0/18", "b": "10.42.64.0/18"}
_FOR_BALANCERS: tuple[TagTypeDef, ...] = (
    {"Key": "kubernetes.io/role/elb", "Value": "1"},
    {"Key": "kubernetes.io/role/internal-elb", "Value": "1"},
)


def make_network(aws: Aws, cluster: str) -> list[str]:
    """Returns the subnets' ids."""
    ec2 = aws.ec2
    vpcs = ec2.describe_vpcs(Filters=_made_for(cluster))["Vpcs"] or [
        ec2.create_vpc(CidrBlock=_VPC, TagSpecifications=_tags("vpc", cluster))["Vpc"]
    ]
    vpc_id = vpcs[0]["VpcId"]
    _route_to_internet(aws, cluster, vpc_id)
    return [_make_subnet(aws, cluster, vpc_id, zone) for zone in _SUBNETS]


def has_network(aws: Aws, cluster: str) -> bool:
    return bool(aws.ec2.describe_vpcs(Filters=_made_for(cluster))["Vpcs"])


def remove_network(aws: Aws, cluster: str) -> None:
    ec2, ours = aws.ec2, _made_for(cluster)
    for subnet in ec2.describe_subnets(Filters=ours)["Subnets"]:
        ec2.delete_subnet(SubnetId=subnet["SubnetId"])
    for gateway in ec2.describe_internet_gateways(Filters=ours)["InternetGateways"]:
        gateway_id = gateway["InternetGatewayId"]
        for attachment in gateway.get("Attachments", []):
            ec2.detach_internet_gateway(InternetGatewayId=gateway_id, VpcId=attachment["VpcId"])
        ec2.delete_internet_gateway(InternetGatewayId=gateway_id)
    for vpc in ec2.describe_vpcs(Filters=ours)["Vpcs"]:
        ec2.delete_vpc(VpcId=vpc["VpcId"])


def _route_to_internet(aws: Aws, cluster: str, vpc_id: str) -> None:
    ec2, tags = aws.ec2, _tags("internet-gateway", cluster)
    gateways = ec2.describe_internet_gateways(Filters=_made_for(cluster))["InternetGateways"] or [
        ec2.create_internet_gateway(TagSpecifications=tags)["InternetGateway"]
    ]
    gateway_id = gateways[0]["InternetGatewayId"]
    if not gateways[0].get("Attachments"):
        ec2.attach_internet_gateway(InternetGatewayId=gateway_id, VpcId=vpc_id)
    main = [_filter("vpc-id", vpc_id), _filter("association.main", "true")]
    table_id = ec2.describe_route_tables(Filters=main)["RouteTables"][0]["RouteTableId"]
    with tolerating("RouteAlreadyExists"):
        ec2.create_route(
            RouteTableId=table_id, DestinationCidrBlock="0.0.0.0/0", GatewayId=gateway_id
        )


def _make_subnet(aws: Aws, cluster: str, vpc_id: str, zone: str) -> str:
    ec2, cidr = aws.ec2, _SUBNETS[zone]
    this_one = [_filter("vpc-id", vpc_id), _filter("cidr-block", cidr)]
    subnets = ec2.describe_subnets(Filters=this_one)["Subnets"] or [
        ec2.create_subnet(
            VpcId=vpc_id,
            CidrBlock=cidr,
            AvailabilityZone=aws.region + zone,
            TagSpecifications=_tags("subnet", cluster, *_FOR_BALANCERS),
        )["Subnet"]
    ]
    subnet_id = subnets[0]["SubnetId"]
    ec2.modify_subnet_attribute(SubnetId=subnet_id, MapPublicIpOnLaunch={"Value": True})
    return subnet_id


def _tags(kind: ResourceTypeType, cluster: str, *more: TagTypeDef) -> list[TagSpecificationTypeDef]:
    tags: list[TagTypeDef] = [{"Key": key, "Value": cluster} for key in (TAG, "Name")]
    return [{"ResourceType": kind, "Tags": [*tags, *more]}]


def _made_for(cluster: str) -> list[FilterTypeDef]:
    return [_filter(f"tag:{TAG}", cluster)]


def _filter(name: str, value: str) -> FilterTypeDef:
    return {"Name": name, "Values": [value]}
