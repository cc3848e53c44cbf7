"""Elastic IPs and NAT gateways, as the API shows them. The host is played by the test."""

from datetime import timedelta

import pytest

from marram.cloud.ec2.nat_gateways import report_translating
from marram.cloud.ec2.records import NatGateway
from marram.cloud.record import now
from marram.controllers.nat_gateways import nat_reconcilers
from tests.support.cloud import refused
from tests.support.ec2 import (
    instances,
    make_gateway,
    make_interface,
    make_subnet,
    make_vpc,
    run,
    run_machines,
    tagged,
    wait,
    where,
)
from tests.support.installation import until


@pytest.fixture
def ec2(cloud):
    cloud.start(nat_reconcilers(cloud.database))
    return cloud.client("ec2")


@pytest.fixture
def vpc(ec2):
    return make_vpc(ec2)


@pytest.fixture
def subnet(ec2, vpc):
    make_gateway(ec2, vpc)
    return make_subnet(ec2, vpc)


def allocate(ec2):
    return ec2.allocate_address()["AllocationId"]


def address(ec2, id):
    return ec2.describe_addresses(AllocationIds=[id])["Addresses"][0]


def make_nat(ec2, subnet, allocation=None, **more):
    made = ec2.create_nat_gateway(SubnetId=subnet, AllocationId=allocation or allocate(ec2), **more)
    return made["NatGateway"]["NatGatewayId"]


def nat(ec2, id):
    return ec2.describe_nat_gateways(NatGatewayIds=[id])["NatGateways"][0]


def age(cloud, id, field, by):
    cloud.transact(lambda tx: tx.update(tx.require(NatGateway, id), **{field: now() - by}))


def test_an_address_is_found_and_leaves_nothing(cloud, ec2):
    before = cloud.records()
    made = ec2.allocate_address(Domain="vpc", TagSpecifications=tagged("elastic-ip", team="dunes"))
    id, public = made["AllocationId"], made["PublicIp"]
    other = ec2.allocate_address()
    assert other["PublicIp"] != public
    for request in ({"PublicIps": [public]}, {"Filters": where({"tag:team": "dunes"})}):
        assert ec2.describe_addresses(**request)["Addresses"] == [address(ec2, id)]
    attribute = ec2.describe_addresses_attribute(AllocationIds=[id], Attribute="domain-name")
    assert attribute["Addresses"] == [{"AllocationId": id, "PublicIp": public}]
    with refused("InvalidAddress.NotFound", public):
        cloud.client("ec2", region="eu-west-1").release_address(PublicIp=public)
    ec2.release_address(AllocationId=id, NetworkBorderGroup=made["NetworkBorderGroup"])
    ec2.release_address(PublicIp=other["PublicIp"])
    assert cloud.records() == before


def test_an_address_moves_between_interfaces(ec2, subnet):
    id = allocate(ec2)
    first, second = (make_interface(ec2, subnet)["NetworkInterfaceId"] for _ in "12")
    old = ec2.associate_address(AllocationId=id, NetworkInterfaceId=first)["AssociationId"]
    with refused("InvalidIPAddress.InUse", first):
        ec2.release_address(AllocationId=id)
    with refused("Resource.AlreadyAssociated", first):
        ec2.associate_address(AllocationId=id, NetworkInterfaceId=second, AllowReassociation=False)
    with refused("InvalidParameterValue", "primary"):
        ec2.associate_address(
            AllocationId=id, NetworkInterfaceId=second, PrivateIpAddress="10.0.1.99"
        )
    new = ec2.associate_address(AllocationId=id, NetworkInterfaceId=second)["AssociationId"]
    with refused("InvalidAssociationID.NotFound", old):
        ec2.disassociate_address(AssociationId=old)
    holders = ec2.describe_network_interfaces(Filters=where({"association.allocation-id": id}))
    (holder,) = holders["NetworkInterfaces"]
    assert (holder["NetworkInterfaceId"], holder["Association"]["AssociationId"]) == (second, new)

    rival = allocate(ec2)
    ec2.associate_address(AllocationId=rival, NetworkInterfaceId=second)
    assert "AssociationId" not in address(ec2, id)
    ec2.delete_network_interface(NetworkInterfaceId=second)
    ec2.release_address(AllocationId=rival)


def test_an_address_needs_an_internet_gateway(ec2, vpc):
    interface = make_interface(ec2, make_subnet(ec2, vpc))["NetworkInterfaceId"]
    with refused("Gateway.NotAttached", vpc):
        ec2.associate_address(AllocationId=allocate(ec2), NetworkInterfaceId=interface)


def test_an_instance_keeps_its_address_until_it_is_terminated(cloud, ec2, subnet):
    run_machines(cloud)
    ec2.modify_subnet_attribute(SubnetId=subnet, MapPublicIpOnLaunch={"Value": True})
    instance, id = run(ec2, SubnetId=subnet)[0]["InstanceId"], allocate(ec2)
    ec2.associate_address(AllocationId=id, InstanceId=instance)
    assert address(ec2, id)["InstanceId"] == instance
    assert instances(ec2)[0]["PublicIpAddress"] == address(ec2, id)["PublicIp"]
    wait(ec2, "instance_running", instance)
    ec2.stop_instances(InstanceIds=[instance])
    assert (
        wait(ec2, "instance_stopped", instance)["PublicIpAddress"] == address(ec2, id)["PublicIp"]
    )
    ec2.terminate_instances(InstanceIds=[instance])
    wait(ec2, "instance_terminated", instance)
    ec2.release_address(AllocationId=id)


def test_a_nat_gateways_state_follows_the_router(cloud, ec2, vpc, subnet):
    allocation = allocate(ec2)
    options = {"ClientToken": "once", "TagSpecifications": tagged("natgateway", team="dunes")}
    id = make_nat(ec2, subnet, allocation, **options)
    assert make_nat(ec2, subnet, allocation, **options) == id
    assert nat(ec2, id)["State"] == "pending"
    cloud.transact(lambda tx: report_translating(tx, vpc, [id]))
    found = ec2.describe_nat_gateways(Filter=where({"state": "available", "tag:team": "dunes"}))
    assert found["NatGateways"] == [nat(ec2, id)]
    table = ec2.create_route_table(VpcId=vpc)["RouteTable"]["RouteTableId"]
    route = {"RouteTableId": table, "DestinationCidrBlock": "0.0.0.0/0", "NatGatewayId": id}
    ec2.create_route(**route)

    def route_state():
        routed = ec2.describe_route_tables(Filters=where({"route.nat-gateway-id": id}))
        return routed["RouteTables"][0]["Routes"][-1]["State"]

    assert route_state() == "active"
    ec2.delete_nat_gateway(NatGatewayId=id)
    assert (nat(ec2, id)["State"], route_state()) == ("deleting", "blackhole")
    cloud.transact(lambda tx: report_translating(tx, vpc, []))
    until(lambda: nat(ec2, id)["State"] == "deleted", 10)
    with refused("InvalidNatGatewayID.NotFound", id):
        ec2.replace_route(**route)
    ec2.release_address(AllocationId=allocation)
    ec2.delete_subnet(SubnetId=subnet)
    age(cloud, id, "deleted", timedelta(hours=2))
    until(lambda: ec2.describe_nat_gateways()["NatGateways"] == [], 10)


def test_what_a_nat_gateway_holds_cannot_be_taken(cloud, ec2, vpc, subnet):
    id = make_nat(ec2, subnet, PrivateIpAddress="10.0.1.77")
    (held,) = nat(ec2, id)["NatGatewayAddresses"]
    (interface,) = ec2.describe_network_interfaces()["NetworkInterfaces"]
    assert (interface["InterfaceType"], interface["Groups"]) == ("nat_gateway", [])
    assert (interface["PrivateIpAddress"], held["PrivateIp"]) == ("10.0.1.77", "10.0.1.77")
    other, spare = make_interface(ec2, subnet)["NetworkInterfaceId"], allocate(ec2)
    gateway = ec2.describe_internet_gateways()["InternetGateways"][0]["InternetGatewayId"]
    table = ec2.create_route_table(VpcId=make_vpc(ec2))["RouteTable"]["RouteTableId"]
    before = cloud.records()
    with refused("AuthFailure", id):
        ec2.disassociate_address(AssociationId=held["AssociationId"])
    with refused("AuthFailure", id):
        ec2.associate_address(AllocationId=held["AllocationId"], NetworkInterfaceId=other)
    with refused("AuthFailure", id):
        ec2.associate_address(AllocationId=spare, NetworkInterfaceId=held["NetworkInterfaceId"])
    with refused("Resource.AlreadyAssociated", held["AllocationId"]):
        make_nat(ec2, subnet, held["AllocationId"])
    with refused("DependencyViolation", id):
        ec2.delete_subnet(SubnetId=subnet)
    with refused("DependencyViolation", held["PublicIp"]):
        ec2.detach_internet_gateway(InternetGatewayId=gateway, VpcId=vpc)
    with refused("InvalidParameterValue", "different networks"):
        ec2.create_route(RouteTableId=table, DestinationCidrBlock="0.0.0.0/0", NatGatewayId=id)
    with refused("UnsupportedOperation", "ConnectivityType"):
        ec2.create_nat_gateway(SubnetId=subnet, ConnectivityType="private")
    assert cloud.records() == before


def test_a_nat_gateway_fails_if_no_internet_gateway_comes(cloud, ec2, vpc):
    allocation = allocate(ec2)
    id = make_nat(ec2, make_subnet(ec2, vpc), allocation)
    age(cloud, id, "created", timedelta(minutes=2))
    until(lambda: nat(ec2, id)["State"] == "failed", 10)
    assert nat(ec2, id)["FailureCode"] == "Gateway.NotAttached"
    ec2.release_address(AllocationId=allocation)
    ec2.delete_nat_gateway(NatGatewayId=id)
    assert nat(ec2, id)["State"] == "deleted"
