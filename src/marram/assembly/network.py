"""A cluster's VPC: its subnets, and their ways to the internet."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from marram.assembly.clients import Aws, listed, tolerating
from marram.assembly.progress import Progress
from marram.assembly.tags import made_for, tagged, where
from marram.assembly.waiting import Description, wait_until_gone

Nat = Literal["Single", "HighlyAvailable", "Disable"]
_ANYWHERE = "0.0.0.0/0"


@dataclass(frozen=True)
class Subnet:
    zone: str
    cidr: str
    public: bool


@dataclass(frozen=True)
class Layout:
    """A private subnet's zone also has a public one."""

    cidr: str
    subnets: tuple[Subnet, ...]
    nat: Nat = "Disable"
    tags: Mapping[str, str] = field(default_factory=dict)


def make_network(aws: Aws, cluster: str, layout: Layout | None = None) -> list[str]:
    """Returns the subnets' ids, in the layout's order."""
    ec2, layout = aws.ec2, layout or _plain_layout(aws.region)
    tags = tagged("vpc", cluster, layout.tags)
    vpcs = ec2.describe_vpcs(Filters=made_for(cluster))["Vpcs"] or [
        ec2.create_vpc(CidrBlock=layout.cidr, TagSpecifications=tags)["Vpc"]
    ]
    vpc = _Vpc(aws, cluster, layout, vpcs[0]["VpcId"])
    vpc.route_to_internet()
    ids = {subnet: vpc.make_subnet(subnet) for subnet in layout.subnets}
    public = {subnet.zone: id for subnet, id in ids.items() if subnet.public}
    for subnet, id in ids.items():
        if not subnet.public:
            exit_zone = min(public) if layout.nat == "Single" else subnet.zone
            nat_id = None if layout.nat == "Disable" else vpc.make_nat(public[exit_zone])
            vpc.route_privately(id, nat_id)
    return list(ids.values())


def has_network(aws: Aws, cluster: str) -> bool:
    return bool(aws.ec2.describe_vpcs(Filters=made_for(cluster))["Vpcs"])


def remove_nat_gateways(aws: Aws, cluster: str, progress: Progress) -> None:
    ec2, ours = aws.ec2, made_for(cluster)
    for gateway in _nat_gateways(ec2, ours, "pending", "available"):
        ec2.delete_nat_gateway(NatGatewayId=gateway["NatGatewayId"])
    wait_until_gone("A NAT gateway", partial(_lingering_nat, aws, cluster), progress)
    for address in ec2.describe_addresses(Filters=ours)["Addresses"]:
        ec2.release_address(AllocationId=address["AllocationId"])


def remove_network(aws: Aws, cluster: str) -> None:
    ec2, ours = aws.ec2, made_for(cluster)
    for subnet in ec2.describe_subnets(Filters=ours)["Subnets"]:
        ec2.delete_subnet(SubnetId=subnet["SubnetId"])
    for table in ec2.describe_route_tables(Filters=ours)["RouteTables"]:
        ec2.delete_route_table(RouteTableId=table["RouteTableId"])
    for gateway in ec2.describe_internet_gateways(Filters=ours)["InternetGateways"]:
        gateway_id = gateway["InternetGatewayId"]
        for attachment in gateway.get("Attachments", []):
            ec2.detach_internet_gateway(InternetGatewayId=gateway_id, VpcId=attachment["VpcId"])
        ec2.delete_internet_gateway(InternetGatewayId=gateway_id)
    for vpc in ec2.describe_vpcs(Filters=ours)["Vpcs"]:
        ec2.delete_vpc(VpcId=vpc["VpcId"])


def _plain_layout(region: str) -> Layout:
    blocks = {"a": "10.42.0.0/18", "b": "10.42.64.0/18"}
    subnets = (Subnet(region + zone, cidr, public=True) for zone, cidr in blocks.items())
    return Layout("10.42.0.0/16", tuple(subnets))


def _lingering_nat(aws: Aws, cluster: str) -> Description | None:
    return {"status": "DELETING"} if _nat_gateways(aws.ec2, made_for(cluster), "deleting") else None


def _nat_gateways(ec2: Any, filters: list[Any], *states: str) -> list[Any]:
    """The member is `Filter`. `Filters` is botocore's own alias, which the console lacks."""
    found = listed(
        ec2.describe_nat_gateways, "NatGateways", Filter=[*filters, where("state", *states)]
    )
    return list(found)


class _Vpc:
    def __init__(self, aws: Aws, cluster: str, layout: Layout, id: str) -> None:
        self._ec2, self._cluster, self._layout, self._id = aws.ec2, cluster, layout, id

    def route_to_internet(self) -> None:
        """From the main route table, which the public subnets have."""
        ec2, ours = self._ec2, made_for(self._cluster)
        tags = tagged("internet-gateway", self._cluster, self._layout.tags)
        gateways = ec2.describe_internet_gateways(Filters=ours)["InternetGateways"] or [
            ec2.create_internet_gateway(TagSpecifications=tags)["InternetGateway"]
        ]
        gateway_id = gateways[0]["InternetGatewayId"]
        if not gateways[0].get("Attachments"):
            ec2.attach_internet_gateway(InternetGatewayId=gateway_id, VpcId=self._id)
        main = [where("vpc-id", self._id), where("association.main", "true")]
        table_id = ec2.describe_route_tables(Filters=main)["RouteTables"][0]["RouteTableId"]
        with tolerating("RouteAlreadyExists"):
            ec2.create_route(
                RouteTableId=table_id, DestinationCidrBlock=_ANYWHERE, GatewayId=gateway_id
            )

    def make_subnet(self, subnet: Subnet) -> str:
        ec2, roles = self._ec2, ["elb" if subnet.public else "internal-elb"]
        if all(each.public for each in self._layout.subnets):
            roles.append("internal-elb")
        tags = {**self._layout.tags, **{f"kubernetes.io/role/{role}": "1" for role in roles}}
        this_one = [where("vpc-id", self._id), where("cidr-block", subnet.cidr)]
        subnets = ec2.describe_subnets(Filters=this_one)["Subnets"] or [
            ec2.create_subnet(
                VpcId=self._id,
                CidrBlock=subnet.cidr,
                AvailabilityZone=subnet.zone,
                TagSpecifications=tagged("subnet", self._cluster, tags),
            )["Subnet"]
        ]
        subnet_id = subnets[0]["SubnetId"]
        if subnet.public:
            ec2.modify_subnet_attribute(SubnetId=subnet_id, MapPublicIpOnLaunch={"Value": True})
        return subnet_id

    def make_nat(self, subnet_id: str) -> str:
        ec2, (this_one, tags) = self._ec2, self._serving(subnet_id)
        if gateways := _nat_gateways(ec2, this_one, "pending", "available"):
            return str(gateways[0]["NatGatewayId"])
        addresses: list[Any] = ec2.describe_addresses(Filters=this_one)["Addresses"] or [
            ec2.allocate_address(TagSpecifications=tagged("elastic-ip", self._cluster, tags))
        ]
        return ec2.create_nat_gateway(
            SubnetId=subnet_id,
            AllocationId=addresses[0]["AllocationId"],
            TagSpecifications=tagged("natgateway", self._cluster, tags),
        )["NatGateway"]["NatGatewayId"]

    def route_privately(self, subnet_id: str, nat_id: str | None) -> None:
        ec2, (this_one, tags) = self._ec2, self._serving(subnet_id)
        tables = ec2.describe_route_tables(Filters=this_one)["RouteTables"] or [
            ec2.create_route_table(
                VpcId=self._id, TagSpecifications=tagged("route-table", self._cluster, tags)
            )["RouteTable"]
        ]
        table_id = tables[0]["RouteTableId"]
        if not tables[0].get("Associations"):
            ec2.associate_route_table(RouteTableId=table_id, SubnetId=subnet_id)
        if nat_id:
            with tolerating("RouteAlreadyExists"):
                ec2.create_route(
                    RouteTableId=table_id, DestinationCidrBlock=_ANYWHERE, NatGatewayId=nat_id
                )

    def _serving(self, subnet_id: str) -> tuple[list[Any], dict[str, str]]:
        """The filters and the tags of a part that is there for one subnet."""
        filters = [*made_for(self._cluster), where("tag:marram:subnet", subnet_id)]
        return filters, {**self._layout.tags, "marram:subnet": subnet_id}
