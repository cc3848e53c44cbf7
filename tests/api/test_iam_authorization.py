import pytest

from marram.api.operation import OPERATIONS
from tests.support.cloud import ACCOUNT, refused
from tests.support.iam import allow, deny, new_role, new_user, policy, tags

ARN = f"arn:aws:iam::{ACCOUNT}:"
READ_ONLY = "arn:aws:iam::aws:policy/IAMReadOnlyAccess"


@pytest.fixture
def iam(cloud):
    return cloud.client("iam")


@pytest.fixture
def having(cloud, iam):
    """A client for a new user who has these statements."""
    return lambda *given, **more: cloud.client("iam", credentials=new_user(iam, *given, **more))


def test_no_operation_is_open_to_a_user_without_a_policy(cloud, having):
    nobody = having()
    samples = {
        "PolicyArn": READ_ONLY,
        "AccessKeyId": cloud.credentials.access_key_id,
        "Status": "Inactive",
        "VersionId": "v1",
        "Tags": tags(a="b"),
        "TagKeys": ["a"],
        "PermissionsBoundary": READ_ONLY,
        "OpenIDConnectProviderArn": "arn:aws:iam::123456789012:oidc-provider/example.test",
        "ThumbprintList": ["0" * 40],
        "AWSServiceName": "eks.amazonaws.com",
    }
    methods = {name: method for method, name in nobody.meta.method_to_api_mapping.items()}
    for name in [name for service, name in OPERATIONS if service == "iam"]:
        required = nobody.meta.service_model.operation_model(name).input_shape.required_members
        with refused("AccessDenied", f"no identity-based policy allows the iam:{name} action", 403):
            getattr(nobody, methods[name])(**{key: samples.get(key, "marram") for key in required})


def test_a_change_of_policy_holds_for_the_next_call(iam, having):
    ann = having(name="ann")
    iam.attach_user_policy(UserName="ann", PolicyArn=READ_ONLY)
    assert ann.list_roles()["Roles"] == []

    iam.put_user_policy(UserName="ann", PolicyName="no", PolicyDocument=policy(deny("iam:List*")))
    with refused("AccessDenied", "explicit deny in an identity-based policy: no"):
        ann.list_roles()

    assert ann.get_user()["User"]["UserName"] == "ann"
    iam.detach_user_policy(UserName="ann", PolicyArn=READ_ONLY)
    with refused("AccessDenied", f"User: {ARN}user/ann is not authorized to perform: iam:GetUser"):
        ann.get_user()


def test_a_deny_holds_however_the_name_is_spelt(iam, having):
    new_role(iam, "admin", Path="/locked/")
    ann = having(allow(), deny(resource=ARN + "role/locked/admin"))
    with refused("AccessDenied", f"on resource: {ARN}role/locked/admin"):
        ann.delete_role(RoleName="ADMIN")


def test_a_path_limits_what_may_be_made(having):
    ann = having(allow("iam:CreateRole", ARN + "role/team/*"))
    assert new_role(ann, "web", Path="/team/")["Path"] == "/team/"
    with refused("AccessDenied", ARN + "role/db"):
        new_role(ann, "db")
    with refused("AccessDenied", "iam:TagRole"):
        new_role(ann, "db", Path="/team/", Tags=tags(a="b"))


def test_a_variable_limits_a_user_to_its_own_keys(having):
    ann = having(allow("iam:*AccessKey*", ARN + "user/${aws:username}"), name="ann")
    assert ann.create_access_key()["AccessKey"]["UserName"] == "ann"
    with refused("AccessDenied", "user/marram"):
        ann.create_access_key(UserName="marram")


def test_tags_of_the_principal_the_resource_and_the_request(iam, having):
    new_role(iam, "ours", Tags=tags(team="blue"))
    new_role(iam, "theirs", Tags=tags(team="red"))
    condition = {
        "StringEquals": {"aws:ResourceTag/team": "${aws:PrincipalTag/team}"},
        "StringLikeIfExists": {"aws:RequestTag/note": "ok*"},
        "ForAllValues:StringEquals": {"aws:TagKeys": ["note"]},
    }
    ann = having(allow(Condition=condition), Tags=tags(team="blue"))
    ann.tag_role(RoleName="ours", Tags=tags(note="okay"))
    for name, added in ("theirs", {"note": "ok"}), ("ours", {"note": "no"}), ("ours", {"a": "b"}):
        with refused("AccessDenied"):
            ann.tag_role(RoleName=name, Tags=tags(**added))
    with refused("AccessDenied"):
        ann.untag_role(RoleName="ours", TagKeys=["team"])


def test_the_keys_of_the_principal_and_the_connection(iam, having):
    condition = {
        "StringEquals": {"aws:PrincipalAccount": ACCOUNT, "aws:PrincipalType": "User"},
        "StringLike": {"aws:userid": "AIDA*"},
        "ArnEquals": {"aws:PrincipalArn": ARN + "user/ann"},
        "IpAddress": {"aws:SourceIp": "127.0.0.0/8"},
        "Bool": {"aws:SecureTransport": True},
        "DateGreaterThan": {"aws:CurrentTime": "2020-01-01", "aws:EpochTime": "2020-01-01"},
    }
    assert having(allow(Condition=condition), name="ann").list_roles()["Roles"] == []
    with refused("AccessDenied"):
        having(allow(Condition=condition), name="bob").list_roles()


def test_the_policies_that_may_be_attached_can_be_limited(iam, having):
    new_role(iam, "web")
    ann = having(allow(Condition={"ArnEquals": {"iam:PolicyARN": READ_ONLY}}))
    ann.attach_role_policy(RoleName="web", PolicyArn=READ_ONLY)
    with refused("AccessDenied"):
        ann.attach_role_policy(RoleName="web", PolicyArn="arn:aws:iam::aws:policy/IAMFullAccess")


def test_putting_a_role_in_a_profile_passes_it(iam, having):
    new_role(iam, "web")
    new_role(iam, "admin")
    iam.create_instance_profile(InstanceProfileName="servers")
    to_ec2 = {"StringEquals": {"iam:PassedToService": "ec2.amazonaws.com"}}
    ann = having(allow("iam:Add*"), allow("iam:PassRole", ARN + "role/web", Condition=to_ec2))
    with refused("AccessDenied", f"iam:PassRole on resource: {ARN}role/admin"):
        ann.add_role_to_instance_profile(InstanceProfileName="servers", RoleName="admin")
    ann.add_role_to_instance_profile(InstanceProfileName="servers", RoleName="web")
