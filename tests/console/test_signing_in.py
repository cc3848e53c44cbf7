from datetime import timedelta

import pytest

from marram.cloud.iam.console_passes import MAX_PER_KEY, ConsolePass
from marram.cloud.record import now
from marram.daemon.errors import UserError
from marram.store.interface import StoreFull
from marram.web.console.cookies import COOKIE
from marram.web.console.routes import FORMS
from marram.web.console.signing_in import FAILURES_AT_ONCE
from marram.wire.sigv4 import Credentials
from tests.support.console import words
from tests.support.iam import allow, new_role, new_user, policy, trust
from tests.web.observing.conftest import audited as audited


@pytest.fixture
def iam(cloud):
    return cloud.client("iam")


def is_in(visitor):
    return visitor.get("clusters").status_code == 200


def expire(cloud, purpose):
    past = now() - timedelta(seconds=1)
    cloud.transact(
        lambda tx: [tx.update(each, expires=past) for each in tx.all(ConsolePass, purpose=purpose)]
    )


def test_a_stranger_signs_in_and_arrives_where_they_were_going(console, iam):
    user, visitor = new_user(iam, allow("eks:*")), console.stranger()
    form = visitor.get("/eu-west-1/clusters?a=b").headers["location"]
    answer = visitor.post(form, key=f" {user['AccessKeyId']}\n", secret=user["SecretAccessKey"])
    assert answer.headers["location"] == "/eu-west-1/clusters?a=b"
    assert {"Secure", "HttpOnly", "SameSite=lax"} < set(answer.headers["set-cookie"].split("; "))
    assert user["UserName"] in visitor.get("clusters").text


@pytest.mark.parametrize("elsewhere", ["//b.test", "/\\b.test", "https://b.test", "/\t/b.test"])
def test_signing_in_never_leads_to_another_site(console, cloud, elsewhere):
    visitor, own = console.stranger(), cloud.credentials
    fields = {"csrf": visitor.csrf(), "key": own.access_key_id, "secret": own.secret_access_key}
    answer = visitor.http.post("/sign-in", params={"next": elsewhere}, data=fields)
    assert answer.headers["location"] == "/"


def test_a_wrong_secret_and_an_unknown_key_get_one_answer_and_then_must_wait(console, cloud):
    visitor, own = console.stranger(), cloud.credentials
    tries = [(own.access_key_id, "wröng"), ("AKIAUNKNOWN", "x")] * (FAILURES_AT_ONCE // 2)
    (answer,) = {words(visitor.sign_in(*each)) for each in tries}
    assert "No active access key has that id and secret." in answer
    assert not is_in(visitor)
    late = [visitor.sign_in("AKIAUNKNOWN", "x").status_code for _ in range(FAILURES_AT_ONCE)]
    assert 429 in late


def test_a_link_works_once_and_a_preview_does_not_spend_it(console):
    link, first, second = console.link(), console.stranger(), console.stranger()
    assert second.get(link).status_code == 200
    assert first.post(link).status_code == 303
    assert "This link has been used" in words(second.post(link))
    assert (is_in(first), is_in(second)) == (True, False)


def test_links_and_sessions_expire(console, cloud, operator):
    link = console.link()
    expire(cloud, "link")
    assert console.stranger().post(link).status_code == 403
    assert is_in(operator)
    expire(cloud, "session")
    assert not is_in(operator)


def test_a_link_is_no_session_and_the_store_has_neither_token(console, cloud, operator):
    token, visitor = console.link().rpartition("/")[2], console.stranger()
    visitor.http.cookies[COOKIE] = token
    assert not is_in(visitor)
    stored = repr(cloud.records())
    assert token not in stored
    assert operator.http.cookies[COOKIE] not in stored


def test_signing_out_ends_the_session_itself(console, operator):
    copy = console.stranger()
    copy.http.cookies[COOKIE] = operator.http.cookies[COOKIE]
    assert is_in(copy)
    operator.post("/sign-out")
    assert not is_in(copy)


def test_a_session_ends_for_good_with_its_key(console, iam):
    user = new_user(iam, allow("eks:*"))
    key = {"UserName": user["UserName"], "AccessKeyId": user["AccessKeyId"]}
    visitor = console.visitor(user)
    iam.update_access_key(**key, Status="Inactive")
    iam.update_access_key(**key, Status="Active")
    assert not is_in(visitor)
    visitor = console.visitor(user)
    iam.delete_access_key(**key)
    assert not is_in(visitor)


def test_a_key_has_only_so_many_passes(console, cloud):
    links = [console.link() for _ in range(MAX_PER_KEY + 1)]
    assert len(cloud.read(lambda tx: tx.all(ConsolePass))) == MAX_PER_KEY
    assert console.stranger().post(links[-1]).status_code == 303


def test_a_form_needs_this_browsers_token_and_this_origin(console, operator):
    own, others = operator.csrf(), console.visitor().csrf()
    for fields, headers in [
        ({}, {}),
        ({"csrf": others}, {}),
        ({"csrf": "é"}, {}),
        ({"csrf": own}, {"origin": "https://b.test"}),
    ]:
        assert operator.http.post("/sign-out", data=fields, headers=headers).status_code == 403
    assert is_in(operator)


@pytest.mark.parametrize("path", ["/sign-in", "clusters", "/static/live.js", "/no/such/page"])
def test_every_answer_has_the_policy(operator, path):
    policy = operator.get(path).headers["content-security-policy"]
    assert policy.startswith("default-src 'none'")
    assert "unsafe" not in policy


def outcomes(entries):
    own = (each for each in entries if each["eventSource"] == "signin.amazonaws.com")
    return [(each["eventName"], each.get("errorCode")) for each in own]


def test_signing_in_and_out_are_audited_and_no_secret_is(console, cloud, operator, audited):
    console.stranger().sign_in(cloud.credentials.access_key_id, "a wrong secret")
    operator.post("/sign-out")
    own, strangers = audited("changes"), audited("attempts", "unauthenticated")
    assert outcomes(own) == [("ConsoleLogin", None), ("ConsoleLogout", None)]
    assert outcomes(strangers) == [("ConsoleLogin", "InvalidClientTokenId")]
    for secret in ("a wrong secret", cloud.credentials.secret_access_key):
        assert secret not in repr(own + strangers)


def test_what_the_store_refuses_is_not_audited_as_done(
    console, cloud, operator, audited, monkeypatch
):
    async def refuse(*_):
        raise StoreFull("The disk is full.")

    own = cloud.credentials
    monkeypatch.setattr(cloud.store, "transact", refuse)
    assert console.stranger().sign_in(own.access_key_id, own.secret_access_key).status_code == 503
    assert operator.post("/sign-out").status_code == 503
    assert outcomes(audited("attempts")) == [
        ("ConsoleLogin", "ServiceUnavailable"),
        ("ConsoleLogout", "ServiceUnavailable"),
    ]


def test_no_form_is_taken_without_its_token(console, operator):
    link = console.link()
    forms = [f"/us-east-1{path.format(name='demo')}" for path in FORMS]
    assert len(forms) > 1
    for path in (*forms, "/sign-in", link):
        assert "This form is out of date" in words(operator.http.post(path)), path


def test_a_link_has_two_minutes_and_a_session_eight_hours(console, cloud, operator):
    console.link()
    passes = cloud.read(lambda tx: tx.all(ConsolePass))
    minutes = {p.purpose: round((p.expires - p.created) / timedelta(minutes=1)) for p in passes}
    assert minutes == {"link": 2, "session": 8 * 60}


def test_a_link_needs_its_permission_and_a_role_cannot_sign_in(console, cloud, iam):
    user = new_user(iam, allow("eks:*"))
    with pytest.raises(UserError, match="marram:CreateConsoleLink"):
        console.link(Credentials(user["AccessKeyId"], user["SecretAccessKey"]))
    role = new_role(iam, "all", trust(cloud.account))
    iam.put_role_policy(RoleName="all", PolicyName="own", PolicyDocument=policy(allow()))
    given = cloud.client("sts").assume_role(RoleArn=role["Arn"], RoleSessionName="me")
    keys = [given["Credentials"][k] for k in ("AccessKeyId", "SecretAccessKey", "SessionToken")]
    with pytest.raises(UserError, match="not for roles"):
        console.link(Credentials(*keys))
    assert console.stranger().sign_in(*keys[:2]).status_code == 403
