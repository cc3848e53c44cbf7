"""What every operation shares. A refused request changes nothing."""

import json
import ssl
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta

import httpx
import pytest
from botocore import auth
from structlog.testing import capture_logs

from marram.api.operation import OPERATIONS
from marram.cloud.installation import Host
from marram.cloud.record import now
from marram.store.interface import StoreError, TooLarge
from marram.wire.sigv4 import Credentials
from tests.support.cloud import refused

# One call for each protocol that has operations.
CALLS = {
    "iam": lambda client: client.create_user(UserName="someone"),
    "ec2": lambda client: client.create_vpc(CidrBlock="10.0.0.0/16"),
    "eks": lambda client: client.list_clusters(),
}


@contextmanager
def refused_unchanged(cloud, *expected):
    before = cloud.records()
    with refused(*expected) as caught:
        yield caught
    assert cloud.records() == before


def _get(cloud, url):
    verify = ssl.create_default_context(cafile=cloud.ca_bundle)
    return httpx.get(url, verify=verify, trust_env=False)


def _altered(client, **changes):
    """A client that signs and sends its requests with these parts replaced."""
    client.meta.events.register("before-call", lambda params, **_: params.update(changes))
    return client


def _user_with(cloud, *statements):
    iam = cloud.client("iam")
    iam.create_user(UserName="limited")
    if statements:
        policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
        iam.put_user_policy(UserName="limited", PolicyName="only", PolicyDocument=policy)
    return iam.create_access_key(UserName="limited")["AccessKey"]


def test_only_health_needs_no_signature(cloud):
    assert _get(cloud, cloud.endpoint + "/marram/health").status_code == 200
    unsigned = _get(cloud, cloud.endpoint + "/?Action=ListUsers")
    assert unsigned.status_code == 403
    assert "<Code>MissingAuthenticationToken</Code>" in unsigned.text


@pytest.mark.parametrize(
    ("service", "wrong_secret", "unknown_key", "denied"),
    [
        ("iam", "SignatureDoesNotMatch", "InvalidClientTokenId", "AccessDenied"),
        ("ec2", "AuthFailure", "AuthFailure", "UnauthorizedOperation"),
        (
            "eks",
            "InvalidSignatureException",
            "UnrecognizedClientException",
            "AccessDeniedException",
        ),
    ],
)
def test_each_service_turns_a_caller_away_with_its_own_code(
    cloud, monkeypatch, service, wrong_secret, unknown_key, denied
):
    def call(credentials):
        CALLS[service](cloud.client(service, credentials=credentials))

    limited = _user_with(cloud)
    with refused_unchanged(cloud, wrong_secret, "does not match"):
        call(replace(cloud.credentials, secret_access_key="wrong"))
    with refused_unchanged(cloud, unknown_key, "AKIAUNKNOWN"):
        call(Credentials("AKIAUNKNOWN", "secret"))
    with refused_unchanged(cloud, denied, f"{service}:", 403):
        call(limited)
    for minutes, text in [(-16, "expired"), (16, "not yet current")]:
        clock = now() + timedelta(minutes=minutes)
        monkeypatch.setattr(auth, "get_current_datetime", lambda clock=clock: clock)
        with refused_unchanged(cloud, wrong_secret, text):
            call(cloud.credentials)


def test_a_presigned_url_works_until_it_expires(cloud, monkeypatch):
    def fetch(expires):
        url = sts.generate_presigned_url("get_caller_identity", None, expires, "GET")
        return _get(cloud, url)

    sts = cloud.client("sts")
    monkeypatch.setattr(auth, "get_current_datetime", lambda: now() - timedelta(hours=1))
    assert f"<Account>{cloud.account}</Account>" in fetch(7200).text
    assert "Signature expired" in fetch(60).text


def test_any_region_works_and_has_its_own_records(cloud):
    vpc = CALLS["ec2"](cloud.client("ec2", "ap-southeast-7"))["Vpc"]["VpcId"]
    assert cloud.client("ec2", "ap-southeast-7").describe_vpcs(VpcIds=[vpc])["Vpcs"]
    with refused("InvalidVpcID.NotFound"):
        cloud.client("ec2", "us-gov-west-1").describe_vpcs(VpcIds=[vpc])
    with refused_unchanged(cloud, "AuthFailure", "valid region, not 'moon'"):
        CALLS["ec2"](cloud.client("ec2", "moon"))


def test_policies_see_the_global_condition_keys(cloud):
    condition = {
        "IpAddress": {"aws:SourceIp": "127.0.0.0/8"},
        "DateGreaterThan": {"aws:CurrentTime": "2020-01-01T00:00:00Z"},
        "NumericGreaterThan": {"aws:EpochTime": "1577836800"},
        "Bool": {"aws:SecureTransport": "true"},
        "StringLike": {"aws:RequestedRegion": "eu-*", "aws:UserAgent": "Botocore/*"},
    }
    statement = {"Effect": "Allow", "Action": "eks:*", "Resource": "*", "Condition": condition}
    key = _user_with(cloud, statement)
    assert cloud.client("eks", "eu-west-1", key).list_clusters()["clusters"] == []
    with refused("AccessDeniedException"):
        cloud.client("eks", "us-west-2", key).list_clusters()


@pytest.mark.parametrize(
    ("service", "body", "code", "text"),
    [
        ("iam", b"Action=Frobnicate", "InvalidAction", "'Frobnicate'"),
        ("iam", b"Action=CreateUser", "ValidationError", "UserName"),
        ("iam", b"Action=CreateUser&UserName=%ff", "MalformedQueryString", "UTF-8"),
        ("iam", b"Action=CreateUser&UserName=a&Colour=1", "ValidationError", "Colour"),
        ("ec2", b"Action=Frobnicate", "InvalidAction", "'Frobnicate'"),
        ("ec2", b"Action=DeleteVpc", "MissingParameter", "VpcId"),
        ("ec2", b"Action=CreateVpc&DryRun=2", "InvalidParameterValue", "DryRun"),
        ("ec2", b"Action=CreateVpc&Colour=1", "UnknownParameter", "Colour"),
        ("eks", b'{"name": ', "SerializationException", "JSON"),
        ("eks", b'{"colour": 1}', "InvalidParameterException", "colour"),
    ],
)
def test_a_malformed_request_is_refused(cloud, service, body, code, text):
    with refused_unchanged(cloud, code, text, 400):
        CALLS[service](_altered(cloud.client(service), body=body))


@pytest.mark.parametrize("service", CALLS)
def test_an_oversized_body_is_refused_in_the_protocols_own_form(cloud, service):
    code = "RequestEntityTooLarge" + ("Exception" if service == "eks" else "")
    with refused_unchanged(cloud, code, "1048576 bytes", 413):
        CALLS[service](_altered(cloud.client(service), body=b"x" * 8_000_000))


@pytest.mark.parametrize(
    ("service", "method", "code", "text"),
    [
        ("iam", "list_saml_providers", "UnsupportedOperation", "iam:ListSAMLProviders"),
        ("ec2", "describe_ipams", "UnsupportedOperation", "ec2:DescribeIpams"),
        ("eks", "list_eks_anywhere_subscriptions", "UnsupportedOperationException", "eks:List"),
        ("s3", "list_buckets", "NotImplemented", "service s3"),
        ("route53", "list_hosted_zones", "NotImplemented", "service route53"),
        ("cloudformation", "list_stacks", "UnsupportedOperation", "marram cluster create -f"),
        ("sqs", "list_queues", "UnsupportedOperationException", "service sqs"),
        ("dynamodb", "list_tables", "UnsupportedOperationException", "service dynamodb"),
        ("sns", "list_topics", "UnsupportedOperation", "service sns"),
        ("lambda", "list_functions", "UnsupportedOperationException", "service lambda"),
        ("eventbridgev2", "list_event_buses", "UnsupportedOperation", "service events"),
    ],
)
def test_what_is_not_implemented_says_so(cloud, service, method, code, text):
    with refused_unchanged(cloud, code, text, 400):
        getattr(cloud.client(service), method)()


def test_a_parameter_that_is_not_honoured_is_refused_unless_it_asks_for_nothing(cloud):
    ec2 = cloud.client("ec2")
    with refused_unchanged(cloud, "UnsupportedOperation", "Ipv4IpamPoolId in ec2:CreateVpc"):
        ec2.create_vpc(CidrBlock="10.0.0.0/16", Ipv4IpamPoolId="ipam-pool-1")
    with refused_unchanged(cloud, "InvalidParameterException", "outpostConfig.outpostArns"):
        outpost = {"outpostArns": ["a"], "controlPlaneInstanceType": ""}
        cloud.client("eks").create_cluster(
            name="a", roleArn="b", resourcesVpcConfig={}, outpostConfig=outpost
        )
    nothing = {"Ipv4IpamPoolId": "", "AmazonProvidedIpv6CidrBlock": False}
    assert ec2.create_vpc(CidrBlock="10.0.0.0/16", **nothing)["Vpc"]["CidrBlock"] == "10.0.0.0/16"


def test_false_is_refused_where_the_default_is_true(cloud, monkeypatch):
    flag, key = "AmazonProvidedIpv6CidrBlock", ("ec2", "CreateVpc")
    monkeypatch.setitem(OPERATIONS, key, replace(OPERATIONS[key], defaults={flag: True}))
    with refused_unchanged(cloud, "UnsupportedOperation", flag):
        cloud.client("ec2").create_vpc(CidrBlock="10.0.0.0/16", **{flag: False})


def test_a_dry_run_checks_everything_and_writes_nothing(cloud):
    ec2, limited = cloud.client("ec2"), cloud.client("ec2", credentials=_user_with(cloud))
    with refused_unchanged(cloud, "DryRunOperation", "would have succeeded", 412):
        ec2.create_vpc(CidrBlock="10.0.0.0/16", DryRun=True)
    with refused("InvalidVpc.Range"):
        ec2.create_vpc(CidrBlock="10.0.0.0/8", DryRun=True)
    with refused("UnauthorizedOperation"):
        limited.create_vpc(CidrBlock="10.0.0.0/16", DryRun=True)


@pytest.mark.parametrize("fault", ["raises", "returns what the model lacks"])
def test_an_internal_fault_is_a_500_whose_request_id_is_in_the_log(cloud, monkeypatch, fault):
    def broken(call, request):
        call.tx.put(Host(id="stray", memory_mib=1, reserved_fraction=1))
        return {"private detail": 1} if fault != "raises" else {}["private detail"]

    key = ("ec2", "CreateVpc")
    monkeypatch.setitem(OPERATIONS, key, replace(OPERATIONS[key], handler=broken))
    with capture_logs() as logs, refused_unchanged(cloud, "InternalError", "log", 500) as caught:
        CALLS["ec2"](cloud.client("ec2"))
    (entry,) = logs
    assert entry["request_id"] == caught.value.response["ResponseMetadata"]["RequestId"]
    assert isinstance(entry["exc_info"], KeyError)
    assert "private detail" not in str(caught.value)


def test_a_mistake_is_not_logged_as_a_fault(cloud):
    with capture_logs() as logs, refused("NoSuchEntity", "nobody", 404):
        cloud.client("iam").get_user(UserName="nobody")
    assert logs == []


@pytest.mark.parametrize(
    ("error", "code", "status"),
    [(TooLarge("big"), "ValidationError", 400), (StoreError("full"), "ServiceUnavailable", 503)],
)
def test_a_failing_store_is_retryable_unless_the_change_is_too_large(
    cloud, monkeypatch, error, code, status
):
    async def fail(expect, writes):
        raise error

    monkeypatch.setattr(cloud.store, "transact", fail)
    with refused_unchanged(cloud, code, "", status):
        CALLS["iam"](cloud.client("iam"))
