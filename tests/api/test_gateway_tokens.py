"""Idempotency tokens and paging tokens."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from marram.cloud.idempotency import TOKEN_LIFETIME, Receipt, idempotency_expiry
from marram.cloud.record import now
from tests.support.cloud import refused


@pytest.fixture
def ec2(cloud):
    return cloud.client("ec2")


def _vpc(ec2):
    return ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]


def _table(ec2, vpc, token="once", **more):
    return ec2.create_route_table(VpcId=vpc, ClientToken=token, **more)["RouteTable"]


def test_rival_retries_make_one_resource(ec2):
    vpc = _vpc(ec2)
    before = len(ec2.describe_route_tables()["RouteTables"])
    with ThreadPoolExecutor(8) as pool:
        first, *rest = pool.map(lambda _: _table(ec2, vpc), range(8))
    assert rest == [first] * 7
    assert len(ec2.describe_route_tables()["RouteTables"]) == before + 1
    assert _table(ec2, vpc, "twice")["RouteTableId"] != first["RouteTableId"]


def test_a_token_is_bound_to_its_parameters_within_its_region(cloud, ec2):
    _table(ec2, _vpc(ec2))
    other = _vpc(ec2)
    before = cloud.records()
    with refused("IdempotentParameterMismatch", "'once'", 400):
        _table(ec2, other)
    assert cloud.records() == before
    elsewhere = cloud.client("ec2", "eu-west-1")
    vpc = _vpc(elsewhere)
    assert _table(elsewhere, vpc)["VpcId"] == vpc


def test_a_refusal_or_a_dry_run_does_not_use_up_a_token(ec2):
    with refused("InvalidVpcID.NotFound"):
        _table(ec2, "vpc-0123456789abcdef0")
    with refused("DryRunOperation"):
        _table(ec2, _vpc(ec2), DryRun=True)
    vpc = _vpc(ec2)
    assert _table(ec2, vpc)["VpcId"] == vpc


def test_a_token_expires(cloud, ec2):
    vpc = _vpc(ec2)
    old, young = _table(ec2, vpc, "old"), _table(ec2, vpc, "young")
    nearly_over = now() - TOKEN_LIFETIME + timedelta(milliseconds=50)
    cloud.transact(lambda tx: tx.update(tx.all(Receipt)[0], created=nearly_over))
    cloud.start([idempotency_expiry(cloud.database)])
    while len(cloud.read(lambda tx: tx.all(Receipt))) > 1:
        time.sleep(0.01)
    assert _table(ec2, vpc, "young") == young
    assert _table(ec2, vpc, "old") != old


def test_a_deletion_between_pages_skips_nothing(cloud):
    iam = cloud.client("iam")
    for name in "cab":
        iam.create_user(UserName=name, Path="/team/")
    first = iam.list_users(PathPrefix="/team/", MaxItems=2)
    assert ([user["UserName"] for user in first["Users"]], first["IsTruncated"]) == (
        ["a", "b"],
        True,
    )
    iam.delete_user(UserName="b")
    last = iam.list_users(PathPrefix="/team/", MaxItems=2, Marker=first["Marker"])
    assert ([user["UserName"] for user in last["Users"]], last["IsTruncated"]) == (["c"], False)
    assert "Marker" not in last


def test_keys_that_are_longer_than_a_marker_can_be_are_paged(cloud):
    iam = cloud.client("iam")
    keys = ["世" * 127 + letter for letter in "abc"]
    iam.tag_user(UserName="marram", Tags=[{"Key": key, "Value": ""} for key in keys])
    paginator = iam.get_paginator("list_user_tags")
    pages = paginator.paginate(UserName="marram", PaginationConfig={"PageSize": 1})
    assert sorted(tag["Key"] for tag in pages.search("Tags")) == keys


def test_iam_pages_by_default_and_ec2_only_when_asked(cloud, ec2):
    iam = cloud.client("iam")
    for number in range(100):
        iam.create_user(UserName=f"user{number}")
    listing = iam.list_users()
    assert (len(listing["Users"]), listing["IsTruncated"]) == (100, True)

    everything = ec2.describe_instance_types()
    pages = ec2.get_paginator("describe_instance_types").paginate(PaginationConfig={"PageSize": 5})
    assert "NextToken" not in everything
    types = everything["InstanceTypes"]
    assert len(types) > 5
    expected = [types[start : start + 5] for start in range(0, len(types), 5)]
    assert [page["InstanceTypes"] for page in pages] == expected


def test_a_paging_token_works_only_where_it_came_from(cloud, ec2):
    foreign = ec2.describe_instance_types(MaxResults=5)["NextToken"]
    for token in (foreign, "nonsense", "é"):
        with refused("InvalidPaginationToken", token):
            ec2.describe_vpcs(NextToken=token)
    with refused("ValidationError", "paging token"):
        cloud.client("iam").list_users(Marker=foreign)
    with refused("InvalidParameterException", "paging token"):
        cloud.client("eks").list_clusters(nextToken=foreign)
    with refused("InvalidParameterValue", "MaxResults"):
        ec2.describe_instances(MaxResults=0)
