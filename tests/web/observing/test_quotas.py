"""Quotas and throttling."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from botocore.exceptions import ClientError
from botocore.retries.standard import RetryContext, ThrottledRetryableChecker

from marram.cloud.ec2.records import Instance
from marram.cloud.quotas import QUOTAS, REQUEST_RATE
from marram.cloud.record import KINDS
from marram.daemon.errors import UserError
from marram.web import throttling
from marram.wire.sigv4 import Credentials
from tests.support.cloud import botocore_session, refused
from tests.support.ec2 import make_subnet, make_vpc, run
from tests.support.iam import new_role


def set_quota(cloud, name, limit, account=None):
    cloud.admin("SetQuota", name=name, limit=limit, account=account)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(throttling, "time", clock)
    return clock


def test_each_quota_has_a_kind_and_a_code_that_its_service_has(cloud):
    for quota in QUOTAS.values():
        assert quota.kind in KINDS
        # EC2's model lists no errors.
        if quota.service != "ec2":
            model = botocore_session().get_service_model(quota.service)
            assert quota.code in {shape.error_code for shape in model.error_shapes}
    assert QUOTAS["instances"].default > 10_000
    assert QUOTAS["security-groups"].default > 1000


def test_a_quota_refuses_with_awss_code_changes_nothing_and_frees_up(cloud):
    iam = cloud.client("iam")
    set_quota(cloud, "roles", 1)
    new_role(iam, "first")
    before = cloud.records()
    with refused("LimitExceeded", "2 roles in the account 123456789012, and its quota is 1", 409):
        new_role(iam, "second")
    assert cloud.records() == before
    set_quota(cloud, "roles", 0)
    iam.update_role(RoleName="first", Description="What exists stays, and can be changed.")
    iam.delete_role(RoleName="first")
    set_quota(cloud, "roles", None)
    new_role(iam, "second")


def test_a_quota_is_one_accounts_in_all_regions_and_holds_in_a_race(cloud, tenant):
    set_quota(cloud, "vpcs", 1)
    set_quota(cloud, "vpcs", 3, "operator")
    clients = [cloud.client("ec2", region) for region in ("us-east-1", "eu-west-1")]
    with ThreadPoolExecutor(8) as pool:
        tries = [pool.submit(make_vpc, client) for client in clients * 4]
    codes = [each.exception().response["Error"]["Code"] for each in tries if each.exception()]
    assert codes == ["VpcLimitExceeded"] * 5
    with refused("VpcLimitExceeded", "its quota is 1"):
        cloud.client("ec2", credentials=tenant).create_vpc(CidrBlock="10.0.0.0/16", DryRun=True)
    listed = {each["name"]: each for each in cloud.admin("ListQuotas", account="tenant")}
    assert listed["vpcs"] == {"name": "vpcs", "used": 1, "limit": 1, "default": 1000}


def test_a_launch_takes_what_room_there_is_and_terminated_instances_take_none(cloud):
    ec2 = cloud.client("ec2")
    subnet = make_subnet(ec2)
    set_quota(cloud, "instances", 2)
    run(ec2, SubnetId=subnet, MaxCount=5)
    first, _ = cloud.read(lambda tx: tx.all(Instance))
    with refused("InstanceLimitExceeded", "3 instances"):
        run(ec2, SubnetId=subnet)
    ec2.terminate_instances(InstanceIds=[first.id])
    run(ec2, SubnetId=subnet)


def test_load_balancings_own_limits_show_the_quota(cloud):
    set_quota(cloud, "target-groups", 7)
    limits = cloud.client("elbv2").describe_account_limits()["Limits"]
    assert {"Name": "target-groups", "Max": "7"} in limits


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        (("vpc", 1), "There are requests-per-second, clusters"),
        (("vpcs", -1), ">= 0"),
        (("vpcs", 1, "nobody"), "no account 'nobody'"),
        ((REQUEST_RATE, 0), "at least 1"),
    ],
)
def test_a_bad_choice_is_refused(cloud, choice, cause):
    with pytest.raises(UserError, match=cause):
        set_quota(cloud, *choice)


def test_each_service_throttles_with_a_code_that_sdks_retry(cloud, clock):
    set_quota(cloud, REQUEST_RATE, 1)
    for service, method, code, status in [
        ("ec2", "describe_vpcs", "RequestLimitExceeded", 503),
        ("eks", "list_clusters", "ThrottlingException", 429),
        ("iam", "list_roles", "Throttling", 400),
        ("kms", "list_keys", "ThrottlingException", 400),
    ]:
        call = getattr(cloud.client(service), method)
        call(), call()
        with refused(code, "Rate exceeded", status) as caught:
            call()
        context = RetryContext(1, parsed_response=caught.value.response)
        assert ThrottledRetryableChecker().is_retryable(context)
        clock.now += 1
        call()


def test_only_an_accounts_own_signed_requests_spend_its_rate(cloud, clock, tenant, audited):
    set_quota(cloud, REQUEST_RATE, 1)
    forged = cloud.client("iam", credentials=Credentials(cloud.credentials.access_key_id, "wrong"))
    flooding = cloud.client("iam", credentials=tenant)
    flooding.list_roles(), flooding.list_roles()
    for client in (forged, flooding) * 3:
        with pytest.raises(ClientError):
            client.list_roles()
    iam = cloud.client("iam")
    iam.list_roles(), iam.list_roles()
    before = cloud.records()
    with refused("Throttling"):
        iam.create_user(UserName="ann")
    assert cloud.records() == before
    assert audited("attempts")[-1]["errorCode"] == "Throttling"
    set_quota(cloud, REQUEST_RATE, 100, "operator")
    iam.create_user(UserName="ann")
