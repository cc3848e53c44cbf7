"""Groups, versions, boundaries, linked roles and sessions' own policies and tags."""

import json

import pytest

from marram.cloud.iam.aws_managed import AWS_MANAGED
from marram.cloud.iam.policy.documents import parse_policy
from marram.cloud.iam.policy.evaluation import Decision, Request, evaluate
from tests.support.cloud import ACCOUNT, refused
from tests.support.iam import allow, deny, new_role, new_user, policy, tags, trust

AWS = "arn:aws:iam::aws:policy/"
WITH_TAGS = ["sts:AssumeRole", "sts:TagSession"]


@pytest.fixture
def iam(cloud):
    return cloud.client("iam")


@pytest.fixture
def assume(cloud):
    def assume(role, credentials=None, **request):
        sts = cloud.client("sts", credentials=credentials)
        return sts.assume_role(RoleArn=role["Arn"], RoleSessionName="s1", **request)["Credentials"]

    return assume


def new_policy(iam, name, *statements):
    return iam.create_policy(PolicyName=name, PolicyDocument=policy(*statements))["Policy"]["Arn"]


def allowed_role(iam, name, *statements, trusting=ACCOUNT, **settings):
    role = new_role(iam, name, trust(trusting, Action=WITH_TAGS), **settings)
    iam.put_role_policy(RoleName=name, PolicyName="own", PolicyDocument=policy(*statements))
    return role


def test_a_user_has_its_groups_policies_while_it_is_in_them(cloud, iam):
    ann = cloud.client("iam", credentials=new_user(iam, name="ann"))
    iam.create_group(GroupName="staff")
    iam.attach_group_policy(GroupName="staff", PolicyArn=AWS + "IAMReadOnlyAccess")
    iam.put_group_policy(
        GroupName="staff", PolicyName="no", PolicyDocument=policy(deny("iam:ListU*"))
    )
    iam.add_user_to_group(GroupName="staff", UserName="ann")
    iam.update_group(GroupName="staff", NewGroupName="crew", NewPath="/a/")
    (group,) = ann.list_groups_for_user(UserName="ann")["Groups"]
    assert group["Arn"] == f"arn:aws:iam::{ACCOUNT}:group/a/crew"
    assert [user["UserName"] for user in ann.get_group(GroupName="crew")["Users"]] == ["ann"]
    holders = ann.list_entities_for_policy(PolicyArn=AWS + "IAMReadOnlyAccess")
    assert holders["PolicyGroups"] == [{"GroupName": "crew", "GroupId": group["GroupId"]}]
    with refused("AccessDenied", "explicit deny in an identity-based policy: no"):
        ann.list_users()
    with refused("DeleteConflict", "remove its users (ann)"):
        iam.delete_group(GroupName="crew")
    with refused("DeleteConflict", "remove it from its groups (crew)"):
        iam.delete_user(UserName="ann")

    iam.remove_user_from_group(GroupName="crew", UserName="ann")
    with refused("AccessDenied", "no identity-based policy"):
        ann.list_groups()
    iam.detach_group_policy(GroupName="crew", PolicyArn=AWS + "IAMReadOnlyAccess")
    iam.delete_group_policy(GroupName="crew", PolicyName="no")
    iam.delete_group(GroupName="crew")
    assert iam.list_groups()["Groups"] == []


def test_renaming_needs_both_names_and_a_free_one(cloud, iam):
    mine = allow("iam:*", f"arn:aws:iam::{ACCOUNT}:user/a*")
    ann = cloud.client("iam", credentials=new_user(iam, mine, name="ann"))
    with refused("AccessDenied", "user/bob"):
        ann.update_user(UserName="ann", NewUserName="bob")
    with refused("EntityAlreadyExists"):
        iam.update_user(UserName="ann", NewUserName="Marram")
    ann.update_user(UserName="ann", NewUserName="anna")
    assert ann.get_user()["User"]["UserName"] == "anna"
    assert ann.list_mfa_devices()["MFADevices"] == []
    with refused("NoSuchEntity", "no login profile"):
        ann.delete_login_profile(UserName="anna")


def test_the_default_version_is_the_one_in_force(cloud, iam):
    ann = cloud.client("iam", credentials=new_user(iam, name="ann"))
    named = {"PolicyArn": new_policy(iam, "web", allow("iam:ListRoles"))}
    iam.attach_user_policy(UserName="ann", **named)

    def add(**more):
        made = iam.create_policy_version(**named, PolicyDocument=policy(deny()), **more)
        return made["PolicyVersion"]["VersionId"]

    assert add() == "v2"
    assert ann.list_roles()["Roles"] == []
    assert add(SetAsDefault=True) == "v3"
    with refused("AccessDenied", "explicit deny"):
        ann.list_roles()
    with refused("DeleteConflict", "default version"):
        iam.delete_policy_version(**named, VersionId="v3")
    iam.set_default_policy_version(**named, VersionId="v1")
    assert ann.list_roles()["Roles"] == []
    iam.delete_policy_version(**named, VersionId="v3")
    with refused("MalformedPolicyDocument"):
        iam.create_policy_version(**named, PolicyDocument="{}")
    assert [add(), add(), add()] == ["v4", "v5", "v6"]
    with refused("LimitExceeded", "5 versions", 409):
        add()
    with refused("AccessDenied", "cannot be changed"):
        iam.create_policy_version(PolicyArn=AWS + "ReadOnlyAccess", PolicyDocument=policy(allow()))


def test_a_boundary_limits_and_grants_nothing(cloud, iam):
    arn = new_policy(iam, "edge", allow("iam:List*"), deny("iam:ListGroups"))
    user = new_user(iam, allow(["iam:Get*", "iam:ListRoles"]), name="ann", PermissionsBoundary=arn)
    assert user["PermissionsBoundary"]["PermissionsBoundaryArn"] == arn
    ann = cloud.client("iam", credentials=user)
    assert ann.list_roles()["Roles"] == []
    with refused("AccessDenied", "no identity-based policy allows"):
        ann.list_users()
    with refused("AccessDenied", "no permissions boundary allows the iam:GetUser action"):
        ann.get_user()
    with refused("AccessDenied", f"explicit deny in a permissions boundary: {arn}"):
        ann.list_groups()
    assert iam.get_policy(PolicyArn=arn)["Policy"]["PermissionsBoundaryUsageCount"] == 1
    with refused("DeleteConflict", "as a boundary (user ann)"):
        iam.delete_policy(PolicyArn=arn)
    with refused("NoSuchEntity"):
        iam.put_user_permissions_boundary(UserName="ann", PermissionsBoundary=arn + "x")
    iam.delete_user_permissions_boundary(UserName="ann")
    assert "PermissionsBoundary" not in ann.get_user()["User"]


def test_a_delegate_can_make_only_bounded_roles(cloud, iam, assume):
    arn = new_policy(iam, "edge", allow("iam:ListRoles"))
    bounded = allow(
        ["iam:CreateRole", "iam:PutRolePolicy", "iam:PutRolePermissionsBoundary"],
        Condition={"StringEquals": {"iam:PermissionsBoundary": arn}},
    )
    delegate = cloud.client("iam", credentials=new_user(iam, bounded))
    with refused("AccessDenied", "iam:CreateRole"):
        new_role(delegate, "free")
    role = allowed_role(delegate, "web", allow(), PermissionsBoundary=arn)
    with refused("AccessDenied", "iam:PutRolePermissionsBoundary"):
        delegate.put_role_permissions_boundary(
            RoleName="web", PermissionsBoundary=AWS + "AdministratorAccess"
        )
    with refused("AccessDenied", "no permissions boundary"):
        cloud.client("iam", credentials=assume(role)).list_users()


def test_session_policies_only_narrow_the_role(cloud, iam, assume):
    role = allowed_role(iam, "web", allow("iam:List*"))
    arn = new_policy(iam, "users", allow("iam:ListUsers"))
    inline = policy(allow(["iam:ListRoles", "iam:GetRole"]))
    session = cloud.client(
        "iam", credentials=assume(role, Policy=inline, PolicyArns=[{"arn": arn}])
    )
    assert len(session.list_roles()["Roles"]) == len(session.list_users()["Users"]) == 1
    with refused("AccessDenied", "no session policy"):
        session.list_groups()
    with refused("AccessDenied", "no identity-based policy"):
        session.get_role(RoleName="web")

    orphan = cloud.client("iam", credentials=assume(role, PolicyArns=[{"arn": arn}]))
    iam.delete_policy(PolicyArn=arn)
    with refused("AccessDenied", "no session policy"):
        orphan.list_users()
    with refused("MalformedPolicyDocument", arn):
        assume(role, PolicyArns=[{"arn": arn}])
    with refused("MalformedPolicyDocument", "no Statement"):
        assume(role, Policy="{}")
    with refused("PackedPolicyTooLarge", "4096 bytes"):
        assume(role, Tags=tags(**{f"k{n}": "v" * 256 for n in range(20)}))


def test_trust_in_a_role_does_not_lift_its_sessions_limits(iam, assume):
    first = new_role(iam, "first", trust(ACCOUNT))
    second = new_role(iam, "second", trust(first["Arn"]))
    assert assume(second, assume(first))["AccessKeyId"].startswith("ASIA")
    with refused("AccessDenied", "no session policy allows the sts:AssumeRole"):
        assume(second, assume(first, Policy=policy(allow("iam:*"))))


def test_session_tags_replace_the_roles_and_transitive_ones_pass_on(cloud, iam, assume):
    condition = {
        "StringEquals": {"aws:PrincipalTag/team": "blue"},
        "Null": {"aws:PrincipalTag/desk": True},
    }
    first = allowed_role(iam, "first", allow(WITH_TAGS))
    second = allowed_role(iam, "second", allow(Condition=condition), Tags=tags(Team="red"))
    session = assume(first, Tags=tags(team="blue", desk="4"), TransitiveTagKeys=["TEAM"])
    assert cloud.client("iam", credentials=assume(second, session)).list_groups()["Groups"] == []
    with refused("AccessDenied"):
        cloud.client("iam", credentials=assume(second)).list_groups()
    with refused("InvalidParameterValue", "transitive from the calling session"):
        assume(second, session, Tags=tags(Team="red"))
    with refused("InvalidParameterValue", "not among the request's tags"):
        assume(first, TransitiveTagKeys=["team"])
    with refused("AccessDenied", "no role trust policy allows the sts:TagSession"):
        assume(new_role(iam, "plain", trust(ACCOUNT)), session)


def test_a_linked_role_changes_only_in_description_and_tags(iam):
    service = {"AWSServiceName": "autoscaling.amazonaws.com", "CustomSuffix": "a"}
    role = iam.create_service_linked_role(**service)["Role"]
    named = {"RoleName": "AWSServiceRoleForAutoScaling_a"}
    assert role["Arn"].endswith(
        "role/aws-service-role/autoscaling.amazonaws.com/" + named["RoleName"]
    )
    iam.update_role(**named, Description="ours")
    iam.tag_role(**named, Tags=tags(a="b"))
    assert iam.get_role(**named)["Role"]["Description"] == "ours"
    (attached,) = iam.list_attached_role_policies(**named)["AttachedPolicies"]
    for change in (
        lambda: iam.delete_role(**named),
        lambda: iam.update_assume_role_policy(**named, PolicyDocument=policy(trust(ACCOUNT))),
        lambda: iam.put_role_policy(**named, PolicyName="p", PolicyDocument=policy(allow())),
        lambda: iam.detach_role_policy(**named, PolicyArn=attached["PolicyArn"]),
    ):
        with refused("UnmodifiableEntity", "service-linked"):
            change()
    with refused("PolicyNotAttachable"):
        iam.attach_user_policy(UserName="marram", PolicyArn=attached["PolicyArn"])
    with refused("InvalidInput", "has been taken"):
        iam.create_service_linked_role(**service)
    with refused("InvalidInput", "no service-linked role for rds.amazonaws.com"):
        iam.create_service_linked_role(AWSServiceName="rds.amazonaws.com")
    with refused("InvalidInput", "reserved"):
        new_role(iam, "fake", Path=role["Path"])

    task = iam.delete_service_linked_role(**named)["DeletionTaskId"]
    assert iam.get_service_linked_role_deletion_status(DeletionTaskId=task)["Status"] == "SUCCEEDED"
    assert iam.list_roles()["Roles"] == []
    with refused("NoSuchEntity"):
        iam.get_service_linked_role_deletion_status(DeletionTaskId=task[:-8])


@pytest.mark.parametrize(
    ("name", "allowed", "withheld"),
    [
        ("AmazonEKSWorkerNodePolicy", "eks-auth:AssumeRoleForPodIdentity", "eks:DeleteCluster"),
        (
            "AmazonEKSWorkerNodeMinimalPolicy",
            "eks-auth:AssumeRoleForPodIdentity",
            "ec2:DescribeVpcs",
        ),
        ("service-role/AmazonEBSCSIDriverPolicy", "ec2:DescribeVolumes", "ec2:DeleteVolume"),
        ("ElasticLoadBalancingReadOnly", "ec2:DescribeInstances", "elasticloadbalancing:AddTags"),
        ("AWSCertificateManagerFullAccess", "acm:ImportCertificate", "iam:CreateRole"),
        ("AmazonEC2ContainerRegistryPowerUser", "ecr:PutImage", "ecr:DeleteRepository"),
        ("ReadOnlyAccess", "logs:FilterLogEvents", "kms:Decrypt"),
        ("PowerUserAccess", "eks:CreateCluster", "iam:CreateRole"),
    ],
)
def test_what_an_aws_managed_policy_allows(name, allowed, withheld):
    document = parse_policy(AWS_MANAGED[AWS + name].document)
    assert evaluate(document, Request(allowed, "*", {})) is Decision.ALLOW
    assert evaluate(document, Request(withheld, "*", {})) is Decision.IMPLICIT_DENY


def test_every_aws_managed_policy_is_well_formed():
    for each in AWS_MANAGED.values():
        assert len(parse_policy(each.document)) == len(json.loads(each.document)["Statement"])
