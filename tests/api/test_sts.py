from datetime import timedelta

import pytest

from marram.cloud.iam.records import Role
from marram.cloud.iam.roles import trusts_service
from marram.cloud.iam.sessions import issue_session
from marram.cloud.record import now
from marram.cloud.sealing import seal, unseal
from tests.support.cloud import ACCOUNT, refused
from tests.support.iam import allow, deny, new_role, new_user, policy, tags, trust

ANN = f"arn:aws:iam::{ACCOUNT}:user/ann"
MAY_ASSUME = allow("sts:AssumeRole")


@pytest.fixture
def iam(cloud):
    return cloud.client("iam")


@pytest.fixture
def assume(cloud):
    def assume(role, credentials=None, name="one", **request):
        sts = cloud.client("sts", credentials=credentials)
        return sts.assume_role(RoleArn=role["Arn"], RoleSessionName=name, **request)["Credentials"]

    return assume


@pytest.fixture
def whoami(cloud):
    return lambda credentials: cloud.client("sts", credentials=credentials).get_caller_identity()


def test_anyone_may_ask_who_they_are(iam, whoami):
    ann = new_user(iam, deny(), name="ann")
    answer = whoami(ann)
    assert (answer["Account"], answer["Arn"], answer["UserId"]) == (ACCOUNT, ANN, ann["UserId"])
    with refused("SignatureDoesNotMatch", status=403):
        whoami(ann | {"SecretAccessKey": "wrong"})


def test_a_session_is_the_role_and_writes_nothing(cloud, iam, whoami):
    role = new_role(iam, "web", trust(ACCOUNT), Path="/team/", Tags=tags(team="blue"))
    condition = {
        "StringEquals": {
            "aws:PrincipalArn": role["Arn"],
            "aws:PrincipalType": "AssumedRole",
            "aws:PrincipalTag/team": "blue",
            "aws:userid": f"{role['RoleId']}:one",
        },
        "Null": {"aws:username": True, "aws:TokenIssueTime": False},
    }
    document = policy(allow("iam:ListRoles", Condition=condition))
    iam.put_role_policy(RoleName="web", PolicyName="own", PolicyDocument=document)
    before = cloud.records()
    answer = cloud.client("sts").assume_role(RoleArn=role["Arn"], RoleSessionName="one")
    assert cloud.records() == before

    arn = f"arn:aws:sts::{ACCOUNT}:assumed-role/web/one"
    assert answer["AssumedRoleUser"] == {"Arn": arn, "AssumedRoleId": f"{role['RoleId']}:one"}
    assert whoami(answer["Credentials"])["Arn"] == arn
    as_role = cloud.client("iam", credentials=answer["Credentials"])
    assert len(as_role.list_roles()["Roles"]) == 1
    with refused("AccessDenied", f"User: {arn} is not authorized"):
        as_role.list_users()
    with refused("ValidationError", "Must specify userName"):
        as_role.get_user()


@pytest.mark.parametrize(
    ("trusted", "own", "cause"),
    [
        ([trust(ANN)], [], None),
        ([trust("*")], [], None),
        ([trust(ACCOUNT)], [MAY_ASSUME], None),
        ([trust(ACCOUNT)], [], "no identity-based policy allows"),
        ([trust("210987654321")], [MAY_ASSUME], "no role trust policy allows"),
        ([trust({"Service": "ec2.amazonaws.com"})], [MAY_ASSUME], "no role trust policy allows"),
        ([trust(ANN, Action="sts:TagSession")], [MAY_ASSUME], "no role trust policy allows"),
        ([trust(ANN)], [deny()], "explicit deny in an identity-based policy"),
        ([trust(ANN), trust(ACCOUNT, Effect="Deny")], [], "explicit deny in the role trust policy"),
    ],
)
def test_who_may_assume_a_role(iam, assume, trusted, own, cause):
    ann = new_user(iam, *own, name="ann")
    role = new_role(iam, "web", *trusted)
    if cause:
        with refused("AccessDenied", cause, 403):
            assume(role, ann)
    else:
        assert assume(role, ann)["AccessKeyId"].startswith("ASIA")


def test_an_unknown_role_is_denied(iam, assume):
    new_role(iam, "web", trust(ACCOUNT), Path="/team/")
    for name in "missing", "web":
        with refused("AccessDenied", f"role/{name}", 403):
            assume({"Arn": f"arn:aws:iam::{ACCOUNT}:role/{name}"})


def test_a_role_of_another_account_needs_the_callers_permission_too(cloud, iam, assume, whoami):
    ann = new_user(iam, name="ann")
    role_id = new_role(iam, "web", trust(ANN))["RoleId"]
    moved = cloud.transact(lambda tx: tx.update(tx.require(Role, role_id), account="210987654321"))
    with refused("AccessDenied", "no identity-based policy"):
        assume({"Arn": moved.arn}, ann)
    iam.put_user_policy(UserName="ann", PolicyName="own", PolicyDocument=policy(MAY_ASSUME))
    assert whoami(assume({"Arn": moved.arn}, ann))["Account"] == "210987654321"


def test_the_external_id_and_the_session_name_are_conditions(iam, assume):
    condition = {"sts:ExternalId": "s3cret", "sts:RoleSessionName": "${aws:username}"}
    role = new_role(iam, "web", trust(ACCOUNT, Condition={"StringEquals": condition}))
    assume(role, name="marram", ExternalId="s3cret")
    for request in (
        {"name": "marram"},
        {"name": "marram", "ExternalId": "no"},
        {"ExternalId": "s3cret"},
    ):
        with refused("AccessDenied"):
            assume(role, **request)


def test_durations(iam, assume):
    role = new_role(iam, "web", trust("*"), MaxSessionDuration=7200)
    for request, seconds in ({}, 3600), ({"DurationSeconds": 7200}, 7200):
        earliest = now().replace(microsecond=0)
        session = assume(role, **request)
        assert earliest <= session["Expiration"] - timedelta(seconds=seconds) <= now()
    with refused("ValidationError", "MaxSessionDuration", 400):
        assume(role, DurationSeconds=7201)
    assume(role, session, DurationSeconds=3600)
    with refused("ValidationError", "role chaining"):
        assume(role, session, DurationSeconds=3601)


def test_trust_in_a_role_covers_its_sessions_and_trust_in_a_session_only_that(iam, assume):
    first = new_role(iam, "first", trust(ACCOUNT))
    for_role = new_role(iam, "a", trust(first["Arn"]))
    for_session = new_role(iam, "b", trust(f"arn:aws:sts::{ACCOUNT}:assumed-role/first/one"))
    one, two = assume(first), assume(first, name="two")
    assume(for_role, two)
    assume(for_session, one)
    with refused("AccessDenied"):
        assume(for_session, two)


def test_a_role_made_again_inherits_neither_sessions_nor_trust(iam, assume, whoami):
    old = new_role(iam, "web", trust(ACCOUNT))
    trusting = new_role(iam, "db", trust(old["Arn"]))
    session = assume(old)
    iam.delete_role(RoleName="web")
    new = new_role(iam, "web", trust(ACCOUNT))

    with refused("InvalidClientTokenId", "has been deleted"):
        whoami(session)
    with refused("AccessDenied"):
        assume(trusting, assume(new))
    (statement,) = iam.get_role(RoleName="db")["Role"]["AssumeRolePolicyDocument"]["Statement"]
    assert statement["Principal"] == {"AWS": old["RoleId"]}


def test_a_session_needs_its_own_unchanged_token(iam, assume, whoami):
    role = new_role(iam, "web", trust(ACCOUNT))
    session, other = assume(role), assume(role)
    token = session["SessionToken"]
    changed = token[:40] + ("A" if token[40] != "A" else "B") + token[41:]
    for wrong in None, "!", "AAAA", changed, other["SessionToken"]:
        with refused("InvalidClientTokenId", "session token", 403):
            whoami(session | {"SessionToken": wrong})


def test_an_expired_session_is_refused(cloud, iam, whoami):
    role_id = new_role(iam, "web")["RoleId"]
    session = cloud.read(lambda tx: issue_session(tx, tx.require(Role, role_id), "x", timedelta()))
    with refused("ExpiredToken", "ended at"):
        whoami(session)


def test_a_sealed_token_opens_only_for_its_purpose(cloud):
    token = cloud.read(lambda tx: seal(tx, "one", b"payload"))
    assert cloud.read(lambda tx: unseal(tx, "one", token)) == b"payload"
    assert cloud.read(lambda tx: unseal(tx, "another", token)) is None


def test_trust_in_a_service_can_be_limited_to_the_account(cloud, iam):
    def trusts_eks(account):
        condition = {"StringEquals": {"aws:SourceAccount": account}}
        statement = trust({"Service": "eks.amazonaws.com"}, Condition=condition)
        role_id = new_role(iam, account, statement)["RoleId"]
        return cloud.read(lambda tx: trusts_service(tx.require(Role, role_id), "eks.amazonaws.com"))

    assert trusts_eks(ACCOUNT)
    assert not trusts_eks("210987654321")
