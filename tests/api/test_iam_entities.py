import json
import re

import pytest

from marram.cloud.iam.instance_profiles import new_instance_profile
from marram.cloud.iam.records import InstanceProfile, Role, User
from tests.support.cloud import ACCOUNT, refused
from tests.support.iam import allow, new_role, new_user, policy, tags, trust

KINDS = {
    "user": ("User", "Users", {}),
    "role": ("Role", "Roles", {"AssumeRolePolicyDocument": policy(trust(ACCOUNT))}),
    "instance_profile": ("InstanceProfile", "InstanceProfiles", {}),
    "policy": ("Policy", "Policies", {"PolicyDocument": policy(allow())}),
}


class Kind:
    """Calls the operation for one kind of entity: `kind("list_{}_tags", entity)`."""

    def __init__(self, iam, name):
        self.iam, self.name = iam, name
        self.title, self.plural, self.required = KINDS[name]

    def __call__(self, operation, entity, **request):
        if self.name == "policy":
            request["PolicyArn"] = entity["Arn"]
        else:
            request[f"{self.title}Name"] = entity[f"{self.title}Name"]
        return getattr(self.iam, operation.format(self.name))(**request)

    def create(self, name, **request):
        request |= {f"{self.title}Name": name, **self.required}
        return getattr(self.iam, f"create_{self.name}")(**request)[self.title]

    def names(self, **request):
        operation = "list_policies" if self.name == "policy" else f"list_{self.name}s"
        listed = getattr(self.iam, operation)(**request)[self.plural]
        return [entity[f"{self.title}Name"] for entity in listed]


@pytest.fixture
def iam(cloud):
    return cloud.client("iam")


@pytest.fixture(params=KINDS)
def kind(request, iam):
    return Kind(iam, request.param)


def test_an_entity_is_made_read_listed_and_deleted(kind):
    made = kind.create("Web", Path="/team/a/", Tags=tags(env="dev"))
    kind.create("other", Path="/team/b/")
    assert made["Arn"] == f"arn:aws:iam::{ACCOUNT}:{kind.name.replace('_', '-')}/team/a/Web"
    assert re.fullmatch("A[A-Z]{2}A[A-Z2-7]{17}", made[f"{kind.title}Id"])
    assert made["Tags"] == tags(env="dev")
    assert kind("get_{}", made)[kind.title] == made
    assert kind.names(PathPrefix="/team/") == ["Web", "other"]
    assert kind.names(PathPrefix="/team/a/") == ["Web"]
    with refused("EntityAlreadyExists", "Web", 409):
        kind.create("WEB", Path="/elsewhere/")

    kind("delete_{}", made)
    for operation in "get_{}", "delete_{}":
        with refused("NoSuchEntity", "Web", 404):
            kind(operation, made)
    with refused("ValidationError", "no spaces"):
        kind.create("no spaces")


def test_tags(cloud, kind):
    fifty = {f"k{n:02}": "v" for n in range(50)}
    made = kind.create("web", Tags=tags(**fifty))
    kind("tag_{}", made, Tags=tags(k00=""))

    before = cloud.records()
    with refused("LimitExceeded", "51", 409):
        kind("tag_{}", made, Tags=tags(extra="v"))
    with refused("InvalidInput", "reserved"):
        kind("tag_{}", made, Tags=tags(**{"AWS:mine": "v"}))
    with refused("InvalidInput", "'a' is given twice"):
        kind.create("other", Tags=tags(a="1") * 2)
    assert cloud.records() == before

    kind("untag_{}", made, TagKeys=["absent", *list(fifty)[2:]])
    kind("tag_{}", made, Tags=tags(K01="new"))
    ignores_case = kind.name in ("user", "role")
    expected = tags(K01="new", k00="") + ([] if ignores_case else tags(k01="v"))
    assert kind("list_{}_tags", made)["Tags"] == expected


def test_three_roles_come_in_pages_of_two_and_one(iam):
    for name in "abc":
        new_role(iam, name)
    first = iam.list_roles(MaxItems=2)
    second = iam.list_roles(MaxItems=2, Marker=first["Marker"])
    assert ([role["RoleName"] for role in first["Roles"]], first["IsTruncated"]) == (
        ["a", "b"],
        True,
    )
    assert ([role["RoleName"] for role in second["Roles"]], second["IsTruncated"]) == (["c"], False)
    assert "Marker" not in second


def test_updates_of_a_role_change_only_what_they_name(iam):
    new_role(iam, "web", Description="first")

    def settings():
        role = iam.get_role(RoleName="WEB")["Role"]
        return role.get("Description"), role["MaxSessionDuration"]

    assert settings() == ("first", 3600)
    iam.update_role(RoleName="web", MaxSessionDuration=7200)
    assert settings() == ("first", 7200)
    iam.update_role(RoleName="web", Description="second")
    assert settings() == ("second", 7200)
    iam.update_role_description(RoleName="web", Description="")
    assert settings() == ("", 7200)
    with refused("ValidationError", "43200"):
        iam.update_role(RoleName="web", MaxSessionDuration=43201)


def test_a_trust_policy_is_checked_and_reads_back(cloud, iam):
    user = new_user(iam)
    new_role(iam, "web")
    outsider = "arn:aws:iam::210987654321:role/ci"
    session = f"arn:aws:sts::{ACCOUNT}:assumed-role/web/one"
    document = policy(trust({"AWS": [user["Arn"], outsider, session]}))
    iam.update_assume_role_policy(RoleName="web", PolicyDocument=document)

    with refused("MalformedPolicyDocument", 'user/nobody" does not exist', 400):
        new_role(iam, "other", trust(f"arn:aws:iam::{ACCOUNT}:user/nobody"))
    with refused("MalformedPolicyDocument", "Resource"):
        iam.update_assume_role_policy(RoleName="web", PolicyDocument=policy(allow()))
    with refused("LimitExceeded", "4096"):
        new_role(iam, "other", *[trust(ACCOUNT)] * 60)
    (role,) = iam.list_roles()["Roles"]
    assert role["AssumeRolePolicyDocument"] == json.loads(document)


def test_c7_a_role_is_not_deleted_while_it_is_in_a_profile_or_has_a_policy(iam):
    role = {"RoleName": "web"}
    profile = {"InstanceProfileName": "servers"}
    managed = {"PolicyArn": "arn:aws:iam::aws:policy/IAMReadOnlyAccess"}
    new_role(iam, "web")
    iam.create_instance_profile(**profile)

    iam.add_role_to_instance_profile(**role, **profile)
    with refused("DeleteConflict", "instance profiles (servers)", 409):
        iam.delete_role(**role)
    with refused("DeleteConflict", "remove its role (web)"):
        iam.delete_instance_profile(**profile)
    iam.remove_role_from_instance_profile(**role, **profile)

    iam.attach_role_policy(**role, **managed)
    with refused("DeleteConflict", "IAMReadOnlyAccess"):
        iam.delete_role(**role)
    iam.detach_role_policy(**role, **managed)

    iam.put_role_policy(**role, PolicyName="own", PolicyDocument=policy(allow()))
    with refused("DeleteConflict", "inline policies (own)"):
        iam.delete_role(**role)
    iam.delete_role_policy(**role, PolicyName="own")

    iam.delete_role(**role)
    assert iam.list_roles()["Roles"] == []


def test_a_profile_holds_one_role(iam):
    profile = {"InstanceProfileName": "servers"}
    role = new_role(iam, "web")
    new_role(iam, "other")
    assert iam.create_instance_profile(**profile)["InstanceProfile"]["Roles"] == []
    iam.add_role_to_instance_profile(RoleName="web", **profile)
    with refused("LimitExceeded", "already has the role web"):
        iam.add_role_to_instance_profile(RoleName="other", **profile)
    with refused("NoSuchEntity", "other is not in"):
        iam.remove_role_from_instance_profile(RoleName="other", **profile)
    (listed,) = iam.list_instance_profiles_for_role(RoleName="web")["InstanceProfiles"]
    assert listed["Roles"] == [role]
    assert iam.list_instance_profiles_for_role(RoleName="other")["InstanceProfiles"] == []


def test_an_owned_profile_goes_only_with_its_owner(cloud, iam):
    role_id = new_role(iam, "web")["RoleId"]
    owner = User.key_of(iam.create_user(UserName="owner")["User"]["UserId"])
    cloud.transact(
        lambda tx: new_instance_profile(tx, ACCOUNT, "eks-1", tx.require(Role, role_id), owner)
    )
    with refused("UnmodifiableEntity", "node group"):
        iam.remove_role_from_instance_profile(RoleName="web", InstanceProfileName="eks-1")
    with refused("DeleteConflict", "node group"):
        iam.delete_instance_profile(InstanceProfileName="eks-1")

    iam.delete_user(UserName="owner")
    while cloud.read(lambda tx: tx.all(InstanceProfile)):
        pass
    iam.delete_role(RoleName="web")


def test_a_key_stops_working_as_soon_as_it_is_inactive_or_gone(cloud, iam):
    user = new_user(iam, name="ann")
    key = {"UserName": "ann", "AccessKeyId": user["AccessKeyId"]}
    whoami = cloud.client("sts", credentials=user).get_caller_identity

    iam.update_access_key(**key, Status="Inactive")
    assert iam.list_access_keys(UserName="ann")["AccessKeyMetadata"][0]["Status"] == "Inactive"
    with refused("InvalidClientTokenId", "inactive", 403):
        whoami()
    iam.update_access_key(**key, Status="Active")
    assert whoami()["Arn"] == user["Arn"]

    with refused("DeleteConflict", user["AccessKeyId"]):
        iam.delete_user(UserName="ann")
    iam.delete_access_key(**key)
    with refused("InvalidClientTokenId", user["AccessKeyId"]):
        whoami()


def test_a_user_has_two_keys_at_most_and_is_the_default_for_its_own_calls(cloud, iam):
    own = cloud.client("iam", credentials=new_user(iam, allow(), name="ann", Path="/team/"))
    assert own.get_user()["User"]["UserName"] == "ann"
    assert own.create_access_key()["AccessKey"]["UserName"] == "ann"
    with refused("LimitExceeded", "2 access keys", 409):
        own.create_access_key()
    with refused("NoSuchEntity", "ann has no access key"):
        own.delete_access_key(AccessKeyId=cloud.credentials.access_key_id)
    assert len(own.list_access_keys()["AccessKeyMetadata"]) == 2


def test_a_secret_key_is_not_stored_in_the_clear(cloud, iam):
    user = new_user(iam)
    stored = b"".join(entry.value for entry in cloud.call(cloud.store.list("")).entries)
    assert user["UserName"].encode() in stored
    assert user["SecretAccessKey"].encode() not in stored
