from marram.cloud.iam.operator import create_operator
from tests.support.cloud import refused
from tests.support.ec2 import make_vpc
from tests.support.iam import allow, new_user, tags

ARNS = "arn:aws:elasticloadbalancing:*:*:"


def actions(*names):
    return [f"elasticloadbalancing:{name}" for name in names]


def test_every_kind_takes_tags(scene, elb):
    first = {"Tags": tags(a="1", b="2")}
    balancer = scene.balancer(**first)
    listener = scene.listener(balancer, **first)
    arns = [balancer, listener, scene.rule(listener, **first), scene.group(**first)]
    elb.add_tags(ResourceArns=arns, Tags=tags(b="3", c=""))
    elb.remove_tags(ResourceArns=arns, TagKeys=["a", "absent"])
    assert elb.describe_tags(ResourceArns=arns)["TagDescriptions"] == [
        {"ResourceArn": arn, "Tags": tags(b="3", c="")} for arn in arns
    ]
    with refused("TooManyTags"):
        elb.add_tags(ResourceArns=arns, Tags=tags(**{f"k{n}": "" for n in range(49)}))
    with refused("ValidationError", "reserved"):
        elb.add_tags(ResourceArns=arns, Tags=tags(**{"aws:a": ""}))
    with refused("ValidationError", "1 to 20"):
        elb.describe_tags(ResourceArns=arns * 6)


def test_a_policy_can_confine_a_caller_to_what_it_tagged(scene, cloud):
    theirs = scene.balancer("theirs")
    asked = {"StringEquals": {"aws:RequestTag/team": "a"}}
    at_creation = {"StringEquals": {"elasticloadbalancing:CreateAction": "CreateLoadBalancer"}}
    internal = {"ForAllValues:StringEquals": {"elasticloadbalancing:Scheme": "internal"}}
    user = new_user(
        cloud.client("iam"),
        allow(
            actions("CreateLoadBalancer"), ARNS + "loadbalancer/app/*", Condition=asked | internal
        ),
        allow(actions("CreateTargetGroup")),
        allow(actions("AddTags"), ARNS + "loadbalancer/*", Condition=at_creation),
        allow(
            actions("CreateListener", "DeleteLoadBalancer"),
            Condition={"StringEquals": {"aws:ResourceTag/team": "a"}},
        ),
    )
    scene.elb = elb = cloud.client("elbv2", credentials=user)
    good = {"Scheme": "internal", "Tags": tags(team="a")}
    for change in ({"Tags": tags(team="b")}, {"Scheme": "internet-facing"}, {"Type": "network"}):
        with refused("AccessDenied", "elasticloadbalancing:CreateLoadBalancer"):
            scene.balancer(**good | change)
    mine = scene.balancer(**good)
    scene.group()
    with refused("AccessDenied", "elasticloadbalancing:AddTags"):
        scene.group("tagged", Tags=tags(team="a"))
    with refused("AccessDenied", "elasticloadbalancing:AddTags"):
        elb.add_tags(ResourceArns=[theirs], Tags=tags(team="a"))
    with refused("AccessDenied", theirs):
        scene.listener(theirs)
    with refused("AccessDenied", "CreateRule"):
        scene.rule(scene.listener(mine))
    with refused("AccessDenied", theirs):
        elb.delete_load_balancer(LoadBalancerArn=theirs)
    elb.delete_load_balancer(LoadBalancerArn=mine)


def test_accounts_and_regions_see_nothing_of_each_other(scene, cloud):
    balancer, group = scene.balancer(), scene.group()
    stranger = cloud.transact(lambda tx: create_operator(tx, "210987654321"))
    before = cloud.records()
    for elb in (cloud.client("elbv2", credentials=stranger), cloud.client("elbv2", "eu-west-1")):
        assert elb.describe_load_balancers()["LoadBalancers"] == []
        assert elb.describe_target_groups()["TargetGroups"] == []
        with refused("LoadBalancerNotFound"):
            elb.describe_tags(ResourceArns=[balancer])
        with refused("TargetGroupNotFound"):
            elb.register_targets(TargetGroupArn=group, Targets=[{"Id": "10.0.0.9"}])
        with refused("SubnetNotFound"):
            elb.create_load_balancer(Name="web", Subnets=scene.subnets)
        elb.delete_load_balancer(LoadBalancerArn=balancer)
    assert cloud.records() == before


def test_only_the_operator_has_targets_outside_a_vpc(scene, cloud):
    outside = [{"Id": "192.168.7.7", "AvailabilityZone": "all"}]
    scene.elb.register_targets(TargetGroupArn=scene.group(), Targets=outside)
    stranger = cloud.transact(lambda tx: create_operator(tx, "210987654321"))
    scene.elb = cloud.client("elbv2", credentials=stranger)
    group = scene.group(VpcId=make_vpc(cloud.client("ec2", credentials=stranger)))
    with refused("InvalidTarget", "operator's account"):
        scene.elb.register_targets(TargetGroupArn=group, Targets=outside)
