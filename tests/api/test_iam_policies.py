import json
from functools import partial
from urllib.parse import quote

import pytest

from tests.support.cloud import refused
from tests.support.iam import allow, new_role, policy

READ_ONLY = "arn:aws:iam::aws:policy/IAMReadOnlyAccess"
DOCUMENT = policy(allow("s3:GetObject", "arn:aws:s3:::a b/100%25+<é>&"))


@pytest.fixture
def iam(cloud):
    return cloud.client("iam")


@pytest.fixture(params=["user", "role"])
def holder(request, iam):
    """Calls the operation for a user or a role: `holder("put_{}_policy", ...)`."""
    iam.create_user(UserName="web")
    new_role(iam, "web")
    name = {f"{request.param.title()}Name": "web"}
    return lambda operation, **more: getattr(iam, operation.format(request.param))(**name, **more)


def new_policy(iam, name, document=DOCUMENT, **settings):
    return iam.create_policy(PolicyName=name, PolicyDocument=document, **settings)["Policy"]["Arn"]


def padded(size):
    """A policy with this many characters besides white space."""
    empty = policy(allow(Sid=""))
    return policy(allow(Sid="x" * (size - len(empty.replace(" ", "")))))


def test_inline_policies(holder):
    holder("put_{}_policy", PolicyName="b", PolicyDocument=policy(allow()))
    holder("put_{}_policy", PolicyName="a", PolicyDocument=policy(allow()))
    holder("put_{}_policy", PolicyName="B", PolicyDocument=DOCUMENT)
    with refused("MalformedPolicyDocument", "no Statement", 400):
        holder("put_{}_policy", PolicyName="b", PolicyDocument="{}")
    assert holder("list_{}_policies")["PolicyNames"] == ["B", "a"]
    assert holder("get_{}_policy", PolicyName="b")["PolicyDocument"] == json.loads(DOCUMENT)

    holder("delete_{}_policy", PolicyName="b")
    for operation in "get_{}_policy", "delete_{}_policy":
        with refused("NoSuchEntity", "no inline policy b"):
            holder(operation, PolicyName="b")


def test_the_size_of_inline_policies_is_limited_in_total(iam):
    put_user = partial(iam.put_user_policy, UserName="marram")
    put_role = partial(iam.put_role_policy, RoleName=new_role(iam, "web")["RoleName"])
    for put, limit in (put_user, 2048), (put_role, 10240):
        put(PolicyName="a", PolicyDocument=padded(1000) + " " * 100_000)
        put(PolicyName="b", PolicyDocument=padded(limit - 1000))
        with refused("LimitExceeded", f"{limit + 1} characters", 409):
            put(PolicyName="a", PolicyDocument=padded(1001))
        with refused("LimitExceeded", "131072"):
            put(PolicyName="b", PolicyDocument=padded(100) + " " * 100_000)


def test_a_managed_policy_is_checked(iam):
    new_policy(iam, "fits", padded(6144))
    with refused("LimitExceeded", "6144"):
        new_policy(iam, "large", padded(6145))
    with refused("MalformedPolicyDocument", "nested too deeply"):
        new_policy(iam, "deep", "[" * 6000)
    with refused("MalformedPolicyDocument", "ud800"):
        new_policy(iam, "odd", policy(allow("\ud800")))
    assert [p["PolicyName"] for p in iam.list_policies(Scope="Local")["Policies"]] == ["fits"]


def test_a_version_comes_back_url_encoded(iam):
    arn = new_policy(iam, "web", Description="For the web.")
    bodies = []
    iam.meta.events.register("after-call", lambda http_response, **_: bodies.append(http_response))
    version = iam.get_policy_version(PolicyArn=arn, VersionId="v1")["PolicyVersion"]
    assert quote(DOCUMENT, safe="") in bodies[0].text
    assert version.pop("Document") == json.loads(DOCUMENT)
    assert version["IsDefaultVersion"]
    assert iam.list_policy_versions(PolicyArn=arn)["Versions"] == [version]
    assert iam.get_policy(PolicyArn=arn)["Policy"]["Description"] == "For the web."
    with refused("NoSuchEntity", "v2"):
        iam.get_policy_version(PolicyArn=arn, VersionId="v2")


def test_attaching_and_detaching(iam, holder):
    arn = new_policy(iam, "web", Path="/team/")
    for attached in arn, arn, READ_ONLY:
        holder("attach_{}_policy", PolicyArn=attached)
    assert len(holder("list_attached_{}_policies")["AttachedPolicies"]) == 2
    on_path = holder("list_attached_{}_policies", PathPrefix="/team/")["AttachedPolicies"]
    assert on_path == [{"PolicyName": "web", "PolicyArn": arn}]
    assert iam.get_policy(PolicyArn=arn)["Policy"]["AttachmentCount"] == 1
    with refused("DeleteConflict", "detach it", 409):
        iam.delete_policy(PolicyArn=arn)

    holder("detach_{}_policy", PolicyArn=arn)
    with refused("NoSuchEntity", "not attached"):
        holder("detach_{}_policy", PolicyArn=arn)
    iam.delete_policy(PolicyArn=arn)
    with refused("NoSuchEntity", arn):
        holder("attach_{}_policy", PolicyArn=arn)
    with refused("InvalidInput", "not the ARN"):
        holder("attach_{}_policy", PolicyArn="AmazonEKSWorkerNodePolicy")


def test_attachments_are_limited(iam):
    new_role(iam, "web")
    for number in range(20):
        iam.attach_role_policy(RoleName="web", PolicyArn=new_policy(iam, f"p{number}"))
    with refused("LimitExceeded", "20 policies"):
        iam.attach_role_policy(RoleName="web", PolicyArn=READ_ONLY)


def test_aws_managed_policies_are_listed_and_cannot_be_changed(iam):
    def names(**request):
        return {policy["PolicyName"] for policy in iam.list_policies(**request)["Policies"]}

    new_policy(iam, "web")
    assert "AmazonEKS_CNI_Policy" in names(Scope="AWS")
    assert names() - names(Scope="AWS") == {"web"}
    assert names(OnlyAttached=True) == {"AdministratorAccess"}
    assert names(PolicyUsageFilter="PermissionsBoundary") == set()
    with refused("AccessDenied", "cannot be changed"):
        iam.delete_policy(PolicyArn=READ_ONLY)
    with refused("AccessDenied", "cannot be changed"):
        iam.tag_policy(PolicyArn=READ_ONLY, Tags=[{"Key": "a", "Value": "b"}])
    with refused("NoSuchEntity", "list-policies --scope AWS"):
        iam.get_policy(PolicyArn="arn:aws:iam::aws:policy/AmazonRedshiftFullAccess")


def test_the_entities_of_a_policy(iam):
    new_role(iam, "web", Path="/team/")
    iam.attach_role_policy(RoleName="web", PolicyArn=READ_ONLY)
    iam.attach_user_policy(UserName="marram", PolicyArn=READ_ONLY)

    def names(answer):
        users = [user["UserName"] for user in answer["PolicyUsers"]]
        return users + [role["RoleName"] for role in answer["PolicyRoles"]]

    entities = partial(iam.list_entities_for_policy, PolicyArn=READ_ONLY)
    assert names(entities()) == ["marram", "web"]
    assert names(entities(EntityFilter="User")) == ["marram"]
    assert names(entities(PathPrefix="/team/")) == ["web"]
    first = entities(MaxItems=1)
    assert [names(first), names(entities(Marker=first["Marker"]))] == [["marram"], ["web"]]
