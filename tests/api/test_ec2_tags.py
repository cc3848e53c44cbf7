import pytest
from botocore import xform_name

from marram.api.ec2.kinds import TAGGABLE
from tests.support.cloud import refused
from tests.support.ec2 import instances, make_vpc, run, tagged, where
from tests.support.fake_host import run_volumes
from tests.support.iam import tags

EAGER = {"Delay": 0.01, "MaxAttempts": 2000}
LISTS = {
    "vpc": "Vpcs",
    "subnet": "Subnets",
    "security-group": "SecurityGroups",
    "security-group-rule": "SecurityGroupRules",
    "network-acl": "NetworkAcls",
    "route-table": "RouteTables",
    "internet-gateway": "InternetGateways",
    "network-interface": "NetworkInterfaces",
    "launch-template": "LaunchTemplates",
    "key-pair": "KeyPairs",
    "elastic-ip": "Addresses",
    "natgateway": "NatGateways",
    "volume": "Volumes",
    "snapshot": "Snapshots",
}


@pytest.fixture
def ec2(cloud):
    return cloud.client("ec2")


def described(ec2, kind, filters):
    if kind == "instance":
        return instances(ec2, Filters=where(filters))
    describe = getattr(ec2, xform_name(f"Describe{LISTS[kind]}"))
    return describe(**{"Filter" if kind == "natgateway" else "Filters": where(filters)})[
        LISTS[kind]
    ]


def test_every_kind_has_one_set_of_tags(cloud, ec2, tmp_path):
    ec2.create_default_vpc()
    run(ec2)
    ec2.create_key_pair(KeyName="mine", KeyType="ed25519")
    ec2.create_launch_template(LaunchTemplateName="mine", LaunchTemplateData={"KeyName": "mine"})
    subnet = ec2.describe_subnets()["Subnets"][0]["SubnetId"]
    ec2.create_nat_gateway(SubnetId=subnet, AllocationId=ec2.allocate_address()["AllocationId"])
    run_volumes(cloud, tmp_path)
    volume = ec2.create_volume(Size=1, AvailabilityZone="us-east-1a")["VolumeId"]
    ec2.get_waiter("volume_available").wait(VolumeIds=[volume], WaiterConfig=EAGER)
    ec2.create_snapshot(VolumeId=volume)
    for kind in TAGGABLE:
        id = cloud.read(lambda tx, kind=kind: tx.all(kind.record))[0].id
        ec2.create_tags(Resources=[id], Tags=tags(team="web", tier="1"))
        (found,) = described(ec2, kind.name, {"tag:team": "web"})
        assert id in found.values()
        assert found.get("Tags", found.get("TagSet")) == tags(team="web", tier="1")
        ec2.delete_tags(Resources=[id], Tags=[{"Key": "team"}, {"Key": "tier", "Value": "2"}])
        assert described(ec2, kind.name, {"tag-key": "team"}) == []
        assert ec2.describe_tags(Filters=where({"resource-id": id}))["Tags"] == [
            {"ResourceId": id, "ResourceType": kind.name, "Key": "tier", "Value": "1"}
        ]
        ec2.delete_tags(Resources=[id])
    assert ec2.describe_tags()["Tags"] == []


def test_filters_match_wildcards_against_the_named_key_only(ec2):
    specification = tagged("vpc", Name="alphabeta", colour="dark blue")
    ec2.create_vpc(CidrBlock="10.0.0.0/16", TagSpecifications=specification)
    make_vpc(ec2)
    for filters, count in [
        ({"tag:Name": "alpha*"}, 1),
        ({"tag:Name": "alphabet?"}, 1),
        ({"tag:Name": ["other", "alphabeta"]}, 1),
        ({"tag:Name": "*"}, 1),
        ({"tag:Name": "alpha"}, 0),
        ({"tag:Name": "alpha.*"}, 0),
        ({"tag:Name": "*blue*"}, 0),
        ({"tag:Name": "alpha*", "is-default": "true"}, 0),
        ({"cidr": "10.0.*"}, 2),
    ]:
        assert len(described(ec2, "vpc", filters)) == count, filters
    (tag,) = ec2.describe_tags(Filters=where({"tag:colour": "*blue"}))["Tags"]
    assert tag["Key"] == "colour"


def test_bad_filters_are_refused_even_with_nothing_to_filter(ec2):
    with refused("InvalidParameterValue", "'vpcid' is invalid"):
        described(ec2, "vpc", {"vpcid": "x"})
    with refused("FilterLimitExceeded"):
        described(ec2, "vpc", {"vpc-id": ["x"] * 201})


def test_one_of_fifty_tags_may_change_but_no_more_be_added(ec2):
    full, empty = make_vpc(ec2), make_vpc(ec2)
    ec2.create_tags(Resources=[full], Tags=tags(**{f"key{n}": "old" for n in range(50)}))
    ec2.create_tags(Resources=[full], Tags=tags(key7="new"))
    with refused("TagLimitExceeded", full):
        ec2.create_tags(Resources=[empty, full], Tags=tags(another="one"))
    pages = ec2.get_paginator("describe_tags").paginate(PaginationConfig={"PageSize": 20})
    assert sorted(pages.search("Tags[].Value")) == ["new", *["old"] * 49]


def test_bad_tags_are_refused(ec2):
    vpc = make_vpc(ec2)
    for change in (ec2.create_tags, ec2.delete_tags):
        with refused("InvalidParameterValue", "reserved"):
            change(Resources=[vpc], Tags=tags(**{"aws:owner": "me"}))
    with refused("InvalidID", "tgw-1"):
        ec2.create_tags(Resources=["tgw-1"], Tags=tags(a="b"))
    with refused("InvalidParameterValue", "'subnet'"):
        ec2.create_vpc(CidrBlock="10.0.0.0/16", TagSpecifications=tagged("subnet", a="b"))


def test_a_request_names_a_bounded_number_of_tags(ec2):
    with refused("InvalidParameterValue", "1001"):
        ec2.delete_tags(Resources=[make_vpc(ec2)], Tags=[{"Key": str(n)} for n in range(1001)])
