import pytest

from marram.cloud.ec2.interfaces import assign_pod_addresses
from marram.cloud.ec2.records import NetworkInterface, Vpc
from tests.support.cloud import refused
from tests.support.ec2 import make_group, make_interface, make_subnet, make_vpc, where


@pytest.fixture
def ec2(cloud):
    return cloud.client("ec2")


def give_pod_addresses(cloud, interface):
    id = interface["NetworkInterfaceId"]
    return cloud.transact(lambda tx: assign_pod_addresses(tx, tx.require(NetworkInterface, id)))


def test_a_subnet_hands_out_each_unreserved_address_once(ec2):
    subnet = make_subnet(ec2, cidr="10.0.1.0/28")
    interface = make_interface(ec2, subnet, SecondaryPrivateIpAddressCount=10)
    addresses = [item["PrivateIpAddress"] for item in interface["PrivateIpAddresses"]]
    assert addresses == [f"10.0.1.{n}" for n in range(4, 15)]
    with refused("InsufficientFreeAddressesInSubnet", subnet):
        make_interface(ec2, subnet)
    for address, code, text in [
        ("10.0.1.9", "InvalidIPAddress.InUse", "in use"),
        ("10.0.1.2", "InvalidParameterValue", "reserved"),
        ("10.0.1.15", "InvalidParameterValue", "reserved"),
        ("10.0.2.9", "InvalidParameterValue", "within"),
    ]:
        with refused(code, text):
            make_interface(ec2, subnet, PrivateIpAddress=address)
    ec2.delete_network_interface(NetworkInterfaceId=interface["NetworkInterfaceId"])
    assert make_interface(ec2, subnet, PrivateIpAddress="10.0.1.9")["Status"] == "available"


def test_addresses_and_prefixes_are_assigned_found_and_unassigned(ec2):
    subnet = make_subnet(ec2)
    make_interface(ec2, subnet)
    id = {"NetworkInterfaceId": make_interface(ec2, subnet)["NetworkInterfaceId"]}
    ec2.assign_private_ip_addresses(**id, PrivateIpAddresses=["10.0.1.40"])
    answer = ec2.assign_private_ip_addresses(**id, Ipv4PrefixCount=1)
    assert answer["AssignedIpv4Prefixes"] == [{"Ipv4Prefix": "10.0.1.224/28"}]
    with refused("InvalidIPAddress.InUse", "10.0.1.32/28"):
        ec2.assign_private_ip_addresses(**id, Ipv4Prefixes=["10.0.1.32/28"])
    with refused("InvalidIPAddress.InUse"):
        make_interface(ec2, subnet, PrivateIpAddress="10.0.1.230")
    with refused("PrivateIpAddressLimitExceeded"):
        ec2.assign_private_ip_addresses(**id, SecondaryPrivateIpAddressCount=2**31 - 1)
    by_address = where({"addresses.private-ip-address": "10.0.1.40"})
    (found,) = ec2.describe_network_interfaces(Filters=by_address)["NetworkInterfaces"]
    assert found["Ipv4Prefixes"] == answer["AssignedIpv4Prefixes"]
    with refused("InvalidParameterValue", found["PrivateIpAddress"]):
        ec2.unassign_private_ip_addresses(**id, PrivateIpAddresses=[found["PrivateIpAddress"]])
    ec2.unassign_private_ip_addresses(
        **id, PrivateIpAddresses=["10.0.1.40"], Ipv4Prefixes=["10.0.1.224/28"]
    )
    assert ec2.describe_subnets()["Subnets"][0]["AvailableIpAddressCount"] == 251 - 2


def test_attributes_change_and_groups_in_use_stay(ec2):
    vpc = make_vpc(ec2)
    group = make_group(ec2, vpc)
    interface = make_interface(ec2, make_subnet(ec2, vpc))
    assert interface["Groups"][0]["GroupName"] == "default"
    id = {"NetworkInterfaceId": interface["NetworkInterfaceId"]}
    ec2.modify_network_interface_attribute(**id, Groups=[group])
    ec2.modify_network_interface_attribute(**id, Description={"Value": "router"})
    ec2.modify_network_interface_attribute(**id, SourceDestCheck={"Value": False})
    with refused("InvalidGroup.NotFound", vpc):
        ec2.modify_network_interface_attribute(**id, Groups=[make_group(ec2, make_vpc(ec2))])
    (found,) = ec2.describe_network_interfaces()["NetworkInterfaces"]
    assert (found["Description"], found["SourceDestCheck"]) == ("router", False)
    with refused("DependencyViolation", id["NetworkInterfaceId"]):
        ec2.delete_security_group(GroupId=group)


def test_an_interface_that_a_service_made_is_not_the_users_to_change(cloud, ec2):
    interface = make_interface(ec2, make_subnet(ec2))
    id, owner = interface["NetworkInterfaceId"], Vpc.key_of(interface["VpcId"])
    cloud.transact(lambda tx: tx.update(tx.require(NetworkInterface, id), owner=owner))
    with refused("InvalidNetworkInterface.InUse", owner):
        ec2.delete_network_interface(NetworkInterfaceId=id)
    with refused("OperationNotPermitted", owner):
        ec2.assign_private_ip_addresses(NetworkInterfaceId=id, Ipv4PrefixCount=1)


@pytest.mark.parametrize(
    ("netmask", "prefixes", "singles"), [(16, 7, 0), (24, 2, 0), (26, 0, 8), (28, 0, 2)]
)
def test_a_node_takes_at_most_an_eighth_of_its_subnet(cloud, ec2, netmask, prefixes, singles):
    interface = make_interface(ec2, make_subnet(ec2, cidr=f"10.0.0.0/{netmask}"))
    assigned = give_pod_addresses(cloud, interface)
    assert (len(assigned.prefixes), len(assigned.secondary_addresses)) == (prefixes, singles)
    assert give_pod_addresses(cloud, interface) == assigned


def test_a_node_takes_single_addresses_where_no_prefix_is_whole(cloud, ec2):
    subnet = make_subnet(ec2)
    spread = [{"PrivateIpAddress": f"10.0.1.{n}"} for n in range(16, 256, 16)]
    make_interface(ec2, subnet, PrivateIpAddresses=spread)
    assigned = give_pod_addresses(cloud, make_interface(ec2, subnet))
    assert (assigned.prefixes, len(assigned.secondary_addresses)) == ((), 32)
