import ssl

import httpx
import pytest
from botocore.exceptions import ClientError
from prometheus_client.parser import text_string_to_metric_families

from marram.cloud.ec2.records import Vpc
from marram.cloud.reconciling import Reconciler
from marram.web.admin.actions import METRICS_PATH
from tests.support.cloud import refused
from tests.support.ec2 import make_subnet, run
from tests.support.iam import allow, new_user
from tests.support.installation import until


@pytest.fixture
def web(cloud):
    tls = ssl.create_default_context(cafile=cloud.ca_bundle)
    with httpx.Client(base_url=cloud.endpoint, verify=tls, trust_env=False) as client:
        yield client


def scrape(cloud, web):
    key = cloud.credentials.access_key_id, cloud.credentials.secret_access_key
    text = web.get(METRICS_PATH, auth=key).raise_for_status().text
    return {
        (sample.name.removeprefix("marram_"), *map(sample.labels.get, sorted(sample.labels))): (
            sample.value
        )
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_only_a_key_that_iam_allows_can_scrape(cloud, web, tenant, audited):
    iam = cloud.client("iam")
    allowed, other = new_user(iam, allow("marram:GetMetrics")), new_user(iam)
    key = allowed["AccessKeyId"], allowed["SecretAccessKey"]
    assert web.get(METRICS_PATH, auth=key).status_code == 200
    iam.update_access_key(UserName=allowed["UserName"], AccessKeyId=key[0], Status="Inactive")
    for refused_key in (
        None,
        key,
        (cloud.credentials.access_key_id, "wrông"),
        (other["AccessKeyId"], other["SecretAccessKey"]),
        (tenant.access_key_id, tenant.secret_access_key),
    ):
        assert web.get(METRICS_PATH, auth=refused_key).status_code == 403
    assert len(audited("attempts", "unauthenticated")) == 3


def test_the_figures_follow_what_happens(cloud, web):
    async def fail(id):
        raise OSError("no router")

    (queue,) = cloud.start([Reconciler("networks", Vpc, fail)])
    ec2 = cloud.client("ec2")
    run(ec2, SubnetId=make_subnet(ec2))
    with refused("InvalidVpcID.NotFound"):
        ec2.describe_vpcs(VpcIds=["vpc-1"])
    cloud.admin("SetQuota", name="requests-per-second", limit=1)
    with pytest.raises(ClientError):
        while True:
            ec2.describe_vpcs()
    until(lambda: queue.failing)
    figures = scrape(cloud, web)
    for one in [
        ("api_requests_total", "CreateVpc", "ec2"),
        ("api_request_duration_seconds_bucket", "+Inf", "CreateVpc", "ec2"),
        ("api_errors_total", "InvalidVpcID.NotFound", "DescribeVpcs", "ec2"),
        ("api_throttles_total", "DescribeVpcs", "ec2"),
        ("reconcile_waiting", "networks"),
        ("reconcile_failing", "networks"),
        ("resources", "instance", "pending"),
        ("resources", "subnet", "present"),
    ]:
        assert figures[one] == 1, one
    assert figures["reconcile_passes_total", "networks"] >= 1
    assert figures["reconcile_failures_total", "networks"] >= 1
    assert figures["store_commit_duration_seconds_count", "committed"] >= 4
    assert figures["store_records",] == len(cloud.records())
    assert 0 < figures["host_memory_reserved_bytes", "host-test"] < 64 * 2**30
    assert figures["host_memory_bytes", "host-test"] == 64 * 2**30


def test_no_client_can_make_up_a_label(cloud, web):
    def probe(word):
        scope = f"AWS4-HMAC-SHA256 Credential=AKIA/20260101/us-east-1/{word}/aws4_request"
        web.post("/", data={"Action": word}, headers={"authorization": scope})
        web.post("/", data={"Action": word}, headers={"authorization": scope.replace(word, "iam")})
        web.post(f"/marram/admin/{word}")
        web.get(f"/v2/{word}/tags/list", headers={"host": "api.test.marram.internal"})

    probe("first")
    scrape(cloud, web)
    before = scrape(cloud, web).keys()
    probe("second")
    assert scrape(cloud, web).keys() == before
