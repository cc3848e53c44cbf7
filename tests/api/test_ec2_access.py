import pytest

from tests.support.cloud import refused
from tests.support.ec2 import make_group, make_subnet, make_vpc, run, tagged
from tests.support.iam import allow, deny, new_role, new_user, tags

DENIED = "UnauthorizedOperation"


@pytest.fixture
def ec2(cloud):
    return cloud.client("ec2")


@pytest.fixture
def user_with(cloud):
    iam = cloud.client("iam")
    return lambda *statements: cloud.client("ec2", credentials=new_user(iam, *statements))


def equals(key, value):
    return {"StringEquals": {key: value}}


@pytest.mark.parametrize("key", ["aws:ResourceTag/team", "ec2:ResourceTag/team"])
def test_every_named_resource_is_judged_by_its_tags(ec2, user_with, key):
    subnet = make_subnet(ec2)
    ours, theirs = (i["InstanceId"] for i in run(ec2, SubnetId=subnet, MaxCount=2))
    ec2.create_tags(Resources=[ours], Tags=tags(team="web"))
    user = user_with(allow("ec2:*", Condition=equals(key, "web")))
    with refused(DENIED, theirs):
        user.terminate_instances(InstanceIds=[ours, theirs])
    with refused(DENIED, theirs):
        user.create_tags(Resources=[theirs], Tags=tags(team="web"))
    assert user.terminate_instances(InstanceIds=[ours])["TerminatingInstances"]


def test_tagging_on_create_needs_create_tags_for_that_action(user_with):
    creating = allow("ec2:CreateVpc", Condition=equals("aws:RequestTag/team", "web"))
    request = {"CidrBlock": "10.0.0.0/16", "TagSpecifications": tagged("vpc", team="web")}
    with refused(DENIED, "ec2:CreateTags"):
        user_with(creating).create_vpc(**request)
    tagging = allow("ec2:CreateTags", Condition=equals("ec2:CreateAction", "CreateVpc"))
    user = user_with(creating, tagging)
    vpc = user.create_vpc(**request)["Vpc"]["VpcId"]
    with refused(DENIED, "ec2:CreateVpc"):
        make_vpc(user)
    with refused(DENIED, vpc):
        user.create_tags(Resources=[vpc], Tags=tags(team="db"))


def test_a_launch_is_judged_by_its_type_and_its_implied_subnet(cloud, ec2, user_with):
    default = ec2.create_default_vpc()["Vpc"]["VpcId"]
    arn = f"arn:aws:ec2:{cloud.region}:{cloud.account}:vpc/{default}"
    user = user_with(
        allow("ec2:RunInstances"),
        deny(Condition=equals("ec2:InstanceType", "m5.large")),
        deny(resource="arn:aws:ec2:*:*:subnet/*", Condition=equals("ec2:Vpc", arn)),
    )
    subnet = make_subnet(ec2)
    with refused(DENIED, "subnet/"):
        run(user)
    with refused(DENIED, "instance/*"):
        run(user, SubnetId=subnet, InstanceType="m5.large")
    assert run(user, SubnetId=subnet)


def test_a_launch_with_a_profile_passes_its_role(cloud, ec2, user_with):
    iam = cloud.client("iam")
    role = new_role(iam, "node")["Arn"]
    profile = iam.create_instance_profile(InstanceProfileName="node")["InstanceProfile"]["Arn"]
    iam.add_role_to_instance_profile(InstanceProfileName="node", RoleName="node")
    request = {"SubnetId": make_subnet(ec2), "IamInstanceProfile": {"Name": "node"}}
    with refused(DENIED, "iam:PassRole"):
        run(user_with(allow("ec2:*")), **request)
    to_ec2 = equals("iam:PassedToService", "ec2.amazonaws.com")
    user = user_with(allow("ec2:*"), allow("iam:PassRole", role, Condition=to_ec2))
    assert run(user, **request)[0]["IamInstanceProfile"]["Arn"] == profile


def test_a_group_given_by_name_is_judged_as_itself(ec2, user_with):
    group = make_group(ec2, ec2.create_default_vpc()["Vpc"]["VpcId"])
    user = user_with(allow(), deny(resource=f"arn:aws:ec2:*:*:security-group/{group}"))
    with refused(DENIED, group):
        user.delete_security_group(GroupName="web")


def test_a_policy_can_insist_on_metadata_tokens(ec2, user_with):
    subnet = make_subnet(ec2)
    instance = "arn:aws:ec2:*:*:instance/*"
    lax = {"StringNotEquals": {"ec2:MetadataHttpTokens": "required"}}
    user = user_with(allow("ec2:*"), deny("ec2:RunInstances", instance, Condition=lax))
    with refused(DENIED, "explicit deny"):
        run(user, SubnetId=subnet, MetadataOptions={"HttpTokens": "optional"})
    assert run(user, SubnetId=subnet, MetadataOptions={"HttpTokens": "required"})
