"""What the replays of the upstream controllers share."""

import contextlib

from marram.cloud.iam.aws_managed.writing import allow
from tests.support.iam import new_role, policy, trust

CLUSTER_TAG = "elbv2.k8s.aws/cluster"
DRIVER_POLICY = "arn:aws:iam::aws:policy/service-role/AmazonEBSCSIDriverPolicy"


def _elb(actions, on="*", when=None):
    arns = [f"arn:aws:elasticloadbalancing:*:*:{each}" for each in on.split()]
    return allow(when=when, elasticloadbalancing=actions) | {"Resource": on if on == "*" else arns}


def load_balancer_controller_policy():
    """No more than that of version 2.11 allows, with the same resources and conditions."""
    asked, has = f"aws:RequestTag/{CLUSTER_TAG}", f"aws:ResourceTag/{CLUSTER_TAG}"
    marking, marked = {"Null": {asked: "false"}}, {"Null": {has: "false"}}
    keeping_the_mark = {"Null": {asked: "true", has: "false"}}
    groups = "arn:aws:ec2:*:*:security-group/*"
    tops = "targetgroup/*/* loadbalancer/app/*/* loadbalancer/net/*/*"
    parts = " ".join(
        f"{a}/{b}/*/*/*" for a in ("listener", "listener-rule") for b in ("app", "net")
    )
    makers = ["CreateLoadBalancer", "CreateTargetGroup"]
    return policy(
        allow(
            acm="DescribeCertificate ListCertificates",
            ec2="""
                AuthorizeSecurityGroupIngress CreateSecurityGroup DescribeAvailabilityZones
                DescribeInstances DescribeNetworkInterfaces DescribeSecurityGroups DescribeSubnets
                DescribeVpcs RevokeSecurityGroupIngress
            """,
            elasticloadbalancing="""
                AddListenerCertificates CreateListener CreateRule DeleteListener DeleteRule
                DescribeCapacityReservation DescribeListenerAttributes DescribeListenerCertificates
                DescribeListeners DescribeLoadBalancerAttributes DescribeLoadBalancers DescribeRules
                DescribeTags DescribeTargetGroupAttributes DescribeTargetGroups DescribeTargetHealth
                ModifyListener ModifyRule RemoveListenerCertificates
            """,
        ),
        allow(
            groups,
            marking | {"StringEquals": {"ec2:CreateAction": "CreateSecurityGroup"}},
            ec2="CreateTags",
        ),
        allow(groups, keeping_the_mark, ec2="CreateTags DeleteTags"),
        allow(when=marked, ec2="DeleteSecurityGroup"),
        _elb(" ".join(makers), when=marking),
        _elb(
            "AddTags",
            tops,
            marking | {"StringEquals": {"elasticloadbalancing:CreateAction": makers}},
        ),
        _elb("AddTags RemoveTags", tops, keeping_the_mark),
        _elb("AddTags RemoveTags", parts),
        _elb("DeregisterTargets RegisterTargets", "targetgroup/*/*"),
        _elb(
            """
            DeleteLoadBalancer DeleteTargetGroup ModifyCapacityReservation ModifyListenerAttributes
            ModifyLoadBalancerAttributes ModifyTargetGroup ModifyTargetGroupAttributes
            SetIpAddressType SetSecurityGroups SetSubnets
            """,
            when=marked,
        ),
    )


@contextlib.contextmanager
def session_of_a_role(iam, sts, *, document=None, managed=None):
    """Credentials that have only this inline policy, or this managed one."""
    caller, on = sts.get_caller_identity()["Arn"], {"RoleName": "upstream-replay"}
    role = new_role(iam, on["RoleName"], trust(caller))
    with contextlib.ExitStack() as stack:
        stack.callback(iam.delete_role, **on)
        if document:
            iam.put_role_policy(**on, PolicyName="own", PolicyDocument=document)
            stack.callback(iam.delete_role_policy, **on, PolicyName="own")
        if managed:
            iam.attach_role_policy(**on, PolicyArn=managed)
            stack.callback(iam.detach_role_policy, **on, PolicyArn=managed)
        yield sts.assume_role(RoleArn=role["Arn"], RoleSessionName="replay")["Credentials"]


def tag_list(tags):
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def filters(wanted):
    return [{"Name": name, "Values": list(values)} for name, values in wanted.items()]


def holds(answer, sent):
    """Whether all that was sent reads back, which is how a controller knows that it is done."""
    if isinstance(sent, dict):
        return all(key in answer and holds(answer[key], value) for key, value in sent.items())
    if isinstance(sent, list):
        return len(answer) == len(sent) and all(any(holds(a, s) for a in answer) for s in sent)
    return answer == sent
