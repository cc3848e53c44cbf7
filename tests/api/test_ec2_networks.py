import pytest

from marram.cloud.ec2.records import Subnet, Vpc
from marram.cloud.installation import claim_service_address
from tests.support.cloud import refused
from tests.support.ec2 import make_gateway, make_group, make_interface, make_subnet, make_vpc, where


@pytest.fixture
def ec2(cloud):
    return cloud.client("ec2")


def main_table(ec2, vpc):
    filters = where({"vpc-id": vpc, "association.main": "true"})
    (table,) = ec2.describe_route_tables(Filters=filters)["RouteTables"]
    return table


def test_a_vpc_comes_with_its_default_parts_and_takes_all_it_owns_with_it(cloud, ec2):
    before = cloud.records()
    vpc = make_vpc(ec2)
    (group,) = ec2.describe_security_groups(Filters=where({"vpc-id": vpc}))["SecurityGroups"]
    assert group["GroupName"] == "default"
    assert group["IpPermissions"][0]["UserIdGroupPairs"][0]["GroupId"] == group["GroupId"]
    assert group["IpPermissionsEgress"][0]["IpRanges"] == [{"CidrIp": "0.0.0.0/0"}]
    assert [route["GatewayId"] for route in main_table(ec2, vpc)["Routes"]] == ["local"]
    (acl,) = ec2.describe_network_acls(Filters=where({"default": "true"}))["NetworkAcls"]
    assert acl["VpcId"] == vpc
    assert {(e["RuleNumber"], e["RuleAction"]) for e in acl["Entries"]} == {
        (100, "allow"),
        (32767, "deny"),
    }
    with refused("CannotDelete"):
        ec2.delete_security_group(GroupId=group["GroupId"])
    with refused("DependencyViolation"):
        ec2.delete_route_table(RouteTableId=main_table(ec2, vpc)["RouteTableId"])

    cloud.transact(lambda tx: claim_service_address(tx, tx.require(Vpc, vpc)))
    ec2.delete_vpc(VpcId=vpc)
    assert cloud.records() == before


@pytest.mark.parametrize("make", [make_subnet, make_group, make_gateway])
def test_a_vpc_with_something_in_it_stays(cloud, ec2, make):
    vpc = make_vpc(ec2)
    blocker = make(ec2, vpc)
    before = cloud.records()
    with refused("DependencyViolation", blocker):
        ec2.delete_vpc(VpcId=vpc)
    assert cloud.records() == before


def test_unusable_vpc_blocks_are_refused(ec2):
    for cidr, code, text in [
        ("10.0.0.0/15", "InvalidVpc.Range", "/16 to /28"),
        ("10.0.0.0/29", "InvalidVpc.Range", "/16 to /28"),
        ("169.254.0.0/16", "InvalidVpc.Range", "link-local"),
        ("127.0.0.0/16", "InvalidVpc.Range", "loopback"),
        ("198.18.0.0/16", "InvalidVpc.Range", "Marram's own"),
        ("10.0.0.0", "InvalidParameterValue", "10.0.0.0"),
        ("10.0.0.0/255.255.0.0", "InvalidParameterValue", "CIDR"),
        ("::/16", "InvalidParameterValue", "IPv4"),
    ]:
        with refused(code, text):
            make_vpc(ec2, cidr)
    assert ec2.create_vpc(CidrBlock="10.0.3.7/16")["Vpc"]["CidrBlock"] == "10.0.0.0/16"


def test_a_subnet_may_be_in_a_second_block_which_then_stays(ec2):
    vpc = make_vpc(ec2)
    with refused("CidrConflict", "10.0.0.0/16"):
        ec2.associate_vpc_cidr_block(VpcId=vpc, CidrBlock="10.0.128.0/17")
    with refused("InvalidVpc.Range", "restricted"):
        ec2.associate_vpc_cidr_block(VpcId=vpc, CidrBlock="192.168.0.0/16")
    second = ec2.associate_vpc_cidr_block(VpcId=vpc, CidrBlock="100.64.0.0/16")
    primary, listed = ec2.describe_vpcs()["Vpcs"][0]["CidrBlockAssociationSet"]
    assert listed == second["CidrBlockAssociation"]
    assert len(main_table(ec2, vpc)["Routes"]) == 2
    subnet = make_subnet(ec2, vpc, "100.64.1.0/24")
    with refused("InvalidCidrBlock.InUse", subnet):
        ec2.disassociate_vpc_cidr_block(AssociationId=listed["AssociationId"])
    with refused("OperationNotPermitted", "primary"):
        ec2.disassociate_vpc_cidr_block(AssociationId=primary["AssociationId"])
    ec2.delete_subnet(SubnetId=subnet)
    ec2.disassociate_vpc_cidr_block(AssociationId=listed["AssociationId"])
    assert ec2.describe_vpcs()["Vpcs"][0]["CidrBlockAssociationSet"] == [primary]


def test_vpc_attributes(ec2):
    vpc = make_vpc(ec2)

    def value(name):
        return ec2.describe_vpc_attribute(VpcId=vpc, Attribute="e" + name[1:])[name]["Value"]

    assert (value("EnableDnsSupport"), value("EnableDnsHostnames")) == (True, False)
    ec2.modify_vpc_attribute(VpcId=vpc, EnableDnsHostnames={"Value": True})
    ec2.modify_vpc_attribute(VpcId=vpc, EnableDnsSupport={"Value": False})
    assert (value("EnableDnsSupport"), value("EnableDnsHostnames")) == (False, True)


def test_a_default_vpc_has_a_public_subnet_in_each_zone(ec2):
    vpc = ec2.create_default_vpc()["Vpc"]
    assert vpc["IsDefault"]
    subnets = ec2.describe_subnets(Filters=where({"default-for-az": "true"}))["Subnets"]
    assert sorted(subnet["AvailabilityZone"][-1] for subnet in subnets) == ["a", "b", "c"]
    assert all(subnet["MapPublicIpOnLaunch"] for subnet in subnets)
    route = main_table(ec2, vpc["VpcId"])["Routes"][-1]
    assert (route["DestinationCidrBlock"], route["State"]) == ("0.0.0.0/0", "active")
    (attribute,) = ec2.describe_account_attributes(AttributeNames=["default-vpc"])[
        "AccountAttributes"
    ]
    assert attribute["AttributeValues"] == [{"AttributeValue": vpc["VpcId"]}]
    with refused("DefaultVpcAlreadyExists", vpc["VpcId"]):
        ec2.create_default_vpc()


def test_a_subnets_zone_id_finds_exactly_its_zone(cloud):
    ec2 = cloud.client("ec2", region="ap-southeast-2")
    make_subnet(ec2, AvailabilityZone="ap-southeast-2b")
    (subnet,) = ec2.describe_subnets()["Subnets"]
    assert subnet["AvailabilityZoneId"] == "apse2-az2"
    (zone,) = ec2.describe_availability_zones(ZoneIds=["apse2-az2"])["AvailabilityZones"]
    assert (zone["ZoneName"], zone["ZoneType"]) == ("ap-southeast-2b", "availability-zone")
    with refused("InvalidParameterValue", "us-east-1a"):
        make_subnet(ec2, AvailabilityZone="us-east-1a")
    regions = ec2.describe_regions(Filters=where({"region-name": "eu-west-?"}))["Regions"]
    assert "eu-west-1" in [region["RegionName"] for region in regions]


def test_subnets_must_fit_and_not_overlap(ec2):
    vpc = make_vpc(ec2)
    subnet = make_subnet(ec2, vpc, "10.0.1.0/24")
    with refused("InvalidSubnet.Conflict", subnet):
        make_subnet(ec2, vpc, "10.0.0.0/20")
    with refused("InvalidSubnet.Range", "10.0.0.0/16"):
        make_subnet(ec2, vpc, "10.1.0.0/24")
    interface = make_interface(ec2, subnet)["NetworkInterfaceId"]
    assert ec2.describe_subnets()["Subnets"][0]["AvailableIpAddressCount"] == 256 - 5 - 1
    with refused("DependencyViolation", interface):
        ec2.delete_subnet(SubnetId=subnet)


def test_ids_are_looked_up_in_the_callers_region_only(cloud, ec2):
    vpc = make_vpc(ec2)
    elsewhere = cloud.client("ec2", region="eu-west-1")
    assert elsewhere.describe_vpcs()["Vpcs"] == []
    with refused("InvalidVpcID.NotFound", vpc):
        elsewhere.delete_vpc(VpcId=vpc)
    with refused("InvalidVpcID.Malformed", "default"):
        ec2.describe_vpcs(VpcIds=[vpc, "default"])


def test_what_is_being_deleted_cannot_be_newly_used(cloud, ec2):
    subnet = make_subnet(ec2)
    make_interface(ec2, subnet)
    cloud.transact(lambda tx: tx.update(tx.require(Subnet, subnet), deleting=True))
    with refused("InvalidSubnetID.NotFound", "being deleted"):
        make_interface(ec2, subnet)


def test_a_gateway_serves_one_vpc(ec2):
    vpc, other = make_vpc(ec2), make_vpc(ec2)
    gateway = make_gateway(ec2, vpc)
    with refused("Resource.AlreadyAssociated", vpc):
        ec2.attach_internet_gateway(InternetGatewayId=gateway, VpcId=other)
    with refused("InvalidParameterValue", gateway):
        make_gateway(ec2, vpc)
    with refused("Gateway.NotAttached", other):
        ec2.detach_internet_gateway(InternetGatewayId=gateway, VpcId=other)
    with refused("DependencyViolation", vpc):
        ec2.delete_internet_gateway(InternetGatewayId=gateway)
    found = ec2.describe_internet_gateways(Filters=where({"attachment.vpc-id": vpc}))
    assert [item["InternetGatewayId"] for item in found["InternetGateways"]] == [gateway]


def test_a_route_is_a_black_hole_without_its_gateway(ec2):
    vpc = make_vpc(ec2)
    gateway = make_gateway(ec2, vpc)
    table = main_table(ec2, vpc)["RouteTableId"]
    route = {"RouteTableId": table, "DestinationCidrBlock": "0.0.0.0/0"}
    ec2.create_route(**route, GatewayId=gateway)
    with refused("RouteAlreadyExists"):
        ec2.create_route(**route, GatewayId=gateway)
    with refused("InvalidParameterValue", "local"):
        ec2.delete_route(RouteTableId=table, DestinationCidrBlock="10.0.0.0/16")
    with refused("InvalidParameterValue", "different networks"):
        ec2.replace_route(**route, GatewayId=make_gateway(ec2, make_vpc(ec2)))

    ec2.detach_internet_gateway(InternetGatewayId=gateway, VpcId=vpc)
    ec2.delete_internet_gateway(InternetGatewayId=gateway)
    assert main_table(ec2, vpc)["Routes"][-1]["State"] == "blackhole"
    ec2.replace_route(**route, GatewayId=make_gateway(ec2, vpc))
    assert main_table(ec2, vpc)["Routes"][-1]["State"] == "active"
    ec2.delete_route(**route)
    with refused("InvalidRoute.NotFound"):
        ec2.delete_route(**route)


def test_associations_move_and_go_with_their_subnet(ec2):
    vpc = make_vpc(ec2)
    subnet = make_subnet(ec2, vpc)
    first, second = (ec2.create_route_table(VpcId=vpc)["RouteTable"]["RouteTableId"] for _ in "12")
    id = ec2.associate_route_table(RouteTableId=first, SubnetId=subnet)["AssociationId"]
    with refused("Resource.AlreadyAssociated", first):
        ec2.associate_route_table(RouteTableId=second, SubnetId=subnet)
    ec2.replace_route_table_association(AssociationId=id, RouteTableId=second)
    with refused("InvalidAssociationID.NotFound"):
        ec2.disassociate_route_table(AssociationId=id)
    ec2.delete_route_table(RouteTableId=first)
    with refused("DependencyViolation", subnet):
        ec2.delete_route_table(RouteTableId=second)
    ec2.delete_subnet(SubnetId=subnet)
    ec2.delete_route_table(RouteTableId=second)
    assert len(ec2.describe_route_tables()["RouteTables"]) == 1


def test_whichever_table_is_the_main_one_goes_with_the_vpc(ec2):
    vpc = make_vpc(ec2)
    old = main_table(ec2, vpc)
    id = old["Associations"][0]["RouteTableAssociationId"]
    with refused("InvalidParameterValue", "main"):
        ec2.disassociate_route_table(AssociationId=id)
    new = ec2.create_route_table(VpcId=vpc)["RouteTable"]["RouteTableId"]
    ec2.replace_route_table_association(AssociationId=id, RouteTableId=new)
    assert main_table(ec2, vpc)["RouteTableId"] == new
    with refused("DependencyViolation", old["RouteTableId"]):
        ec2.delete_vpc(VpcId=vpc)
    ec2.delete_route_table(RouteTableId=old["RouteTableId"])
    ec2.delete_vpc(VpcId=vpc)
    assert ec2.describe_route_tables()["RouteTables"] == []
