import pytest

from tests.support.cloud import refused
from tests.support.ec2 import make_subnet, make_vpc, where

WEB = {
    "RuleNumber": 50,
    "Egress": False,
    "RuleAction": "allow",
    "Protocol": "6",
    "CidrBlock": "10.0.0.0/8",
    "PortRange": {"From": 80, "To": 81},
}


@pytest.fixture
def ec2(cloud):
    return cloud.client("ec2")


def make_acl(ec2, vpc):
    return ec2.create_network_acl(VpcId=vpc)["NetworkAcl"]["NetworkAclId"]


def acl_where(ec2, filters):
    (acl,) = ec2.describe_network_acls(Filters=where(filters))["NetworkAcls"]
    return acl


def inbound(ec2, id):
    return [e for e in acl_where(ec2, {"network-acl-id": id})["Entries"] if not e["Egress"]]


def test_entries_read_back_in_order_before_the_last_denial(ec2):
    id = make_acl(ec2, make_vpc(ec2))
    (last,) = inbound(ec2, id)
    assert (last["RuleNumber"], last["RuleAction"]) == (32767, "deny")
    ipv6 = {"RuleNumber": 101, "Egress": False, "RuleAction": "allow", "Ipv6CidrBlock": "::/0"}
    # Terraform sends a port range with every protocol.
    ec2.create_network_acl_entry(
        NetworkAclId=id, **ipv6, Protocol="-1", PortRange={"From": 0, "To": 0}
    )
    ec2.create_network_acl_entry(NetworkAclId=id, **WEB | {"Protocol": "tcp"})
    ec2.create_network_acl_entry(NetworkAclId=id, **WEB | {"Egress": True})
    assert inbound(ec2, id) == [WEB, ipv6 | {"Protocol": "-1"}, last]

    ping = WEB | {"RuleAction": "deny", "Protocol": "1", "IcmpTypeCode": {"Type": 8, "Code": -1}}
    ec2.replace_network_acl_entry(NetworkAclId=id, **ping)
    ec2.delete_network_acl_entry(NetworkAclId=id, RuleNumber=101, Egress=False)
    del ping["PortRange"]
    assert inbound(ec2, id) == [ping, last]
    assert acl_where(ec2, {"entry.rule-number": "50", "entry.egress": "true"})["NetworkAclId"] == id


def test_bad_entries_change_nothing(cloud, ec2):
    id = make_acl(ec2, make_vpc(ec2))
    ec2.create_network_acl_entry(NetworkAclId=id, **WEB)
    before = cloud.records()
    for change, code, text in [
        ({}, "NetworkAclEntryAlreadyExists", "inbound entry 50"),
        ({"RuleNumber": 32767}, "InvalidParameterValue", "32767"),
        ({"Protocol": "256"}, "InvalidParameterValue", "256"),
        ({"Protocol": "1"}, "MissingParameter", "IcmpTypeCode"),
        ({"PortRange": {"From": 9, "To": 8}}, "InvalidParameterValue", "9 to 8"),
        ({"CidrBlock": "0.0.0.0/0 accept"}, "InvalidParameterValue", "CIDR"),
        ({"Ipv6CidrBlock": "::/0"}, "InvalidParameterCombination", "Ipv6CidrBlock"),
    ]:
        with refused(code, text):
            ec2.create_network_acl_entry(NetworkAclId=id, **WEB | change)
    with refused("InvalidNetworkAclEntry.NotFound", "outbound entry 50"):
        ec2.replace_network_acl_entry(NetworkAclId=id, **WEB | {"Egress": True})
    with refused("InvalidParameterValue", "32767"):
        ec2.delete_network_acl_entry(NetworkAclId=id, RuleNumber=32767, Egress=True)
    assert cloud.records() == before


def test_a_subnet_has_exactly_one_acl(ec2):
    vpc = make_vpc(ec2)
    subnet, own = make_subnet(ec2, vpc), make_acl(ec2, vpc)
    default = acl_where(ec2, {"association.subnet-id": subnet})
    assert default["IsDefault"]
    first = default["Associations"][0]["NetworkAclAssociationId"]
    with refused("InvalidParameterValue", vpc):
        foreign = make_acl(ec2, make_vpc(ec2))
        ec2.replace_network_acl_association(AssociationId=first, NetworkAclId=foreign)
    moved = ec2.replace_network_acl_association(AssociationId=first, NetworkAclId=own)
    found = acl_where(ec2, {"association.subnet-id": subnet})
    assert found == acl_where(ec2, {"association.association-id": moved["NewAssociationId"]})
    assert (found["NetworkAclId"], found["IsDefault"]) == (own, False)
    with refused("InvalidAssociationID.NotFound", first):
        ec2.replace_network_acl_association(AssociationId=first, NetworkAclId=own)
    with refused("DependencyViolation", subnet):
        ec2.delete_network_acl(NetworkAclId=own)
    with refused("InvalidParameterValue", "default"):
        ec2.delete_network_acl(NetworkAclId=default["NetworkAclId"])
    ec2.delete_subnet(SubnetId=subnet)
    with refused("DependencyViolation", own):
        ec2.delete_vpc(VpcId=vpc)
    ec2.delete_network_acl(NetworkAclId=own)
    ec2.delete_vpc(VpcId=vpc)
