"""The injecting webhook's answers, and the configuration that leads pods to it."""

import base64
import json

import pytest

from marram.cloud.eks.pod_identity import AnnotatedAccounts
from marram.cloud.eks.records import Cluster, Member
from marram.controllers import workload_identity
from marram.controllers.kube_clients import KubeClients
from marram.kube.objects import KubeError, path_of
from marram.web.http import Request
from marram.web.injection import Injection

ACCOUNT = "/api/v1/namespaces/shop/serviceaccounts/web"
BUNDLE = "/api/v1/namespaces/shop/configmaps/marram-aws-ca"


class Kube:
    """Has the service account `shop/web`, which names a role."""

    def __init__(self):
        annotations = {"eks.amazonaws.com/role-arn": "the-role"}
        self.objects = {ACCOUNT: {"metadata": {"annotations": annotations}}}
        self.writes, self.read_failure, self.write_failure = [], None, None

    async def get(self, path):
        if self.read_failure or path not in self.objects:
            raise self.read_failure or KubeError("not found", 404)
        return self.objects[path]

    async def apply(self, objects):
        if self.write_failure:
            raise self.write_failure
        self.writes += map(path_of, objects)
        self.objects |= {path_of(each): each for each in objects}


class Admissions:
    def __init__(self, site):
        site.active_cluster()
        site.stop_controllers()
        self.cloud, self.kube = site.cloud, Kube()
        self.cluster, self.member = site.record(Cluster), site.record(Member)
        self.clients = KubeClients(self.cloud.database, lambda *_: self.kube)

    def post(self, account="web", *, client=None, body=None, **more):
        pod = {"spec": {"serviceAccountName": account, "containers": [{"name": "main"}]}}
        review = {"request": {"uid": "7", "namespace": "shop", "object": pod, **more}}
        body = body or json.dumps(review).encode()
        client = client or self.member.management_address
        request = Request("POST", f"/inject/{self.cluster.id}", "", {}, body, client, None)
        return self.cloud.call(Injection(self.cloud.database, self.clients)(request))

    def verdict(self, *arguments, **more):
        return json.loads(self.post(*arguments, **more).body)["response"]


@pytest.fixture
def admissions(site):
    return Admissions(site)


def test_the_bundle_is_written_once_and_only_for_a_real_pod_with_a_role(admissions):
    assert admissions.verdict("default") == {"uid": "7", "allowed": True}
    assert b"the-role" in base64.b64decode(admissions.verdict(dryRun=True)["patch"])
    assert admissions.kube.writes == []
    assert admissions.verdict() == admissions.verdict()
    assert admissions.kube.writes == [BUNDLE]
    bundle = admissions.kube.objects[BUNDLE]["data"]["ca-bundle.crt"]
    assert bundle.endswith(admissions.cloud.ca_bundle.read_text())
    assert bundle.count("BEGIN CERTIFICATE") > 50


def test_failures_never_pass_for_a_pod_with_no_role(admissions):
    assert admissions.post(client="198.18.0.1").status == 403
    assert admissions.post(body=b"{").status == 400
    admissions.kube.write_failure = KubeError("exceeded quota", 403)
    verdict = admissions.verdict()
    assert not verdict["allowed"]
    assert "exceeded quota" in verdict["status"]["message"]
    admissions.kube.read_failure = KubeError("no answer")
    assert admissions.post().status == 503


def test_accounts_with_a_role_are_spread_over_entries_that_fail_closed(admissions):
    cluster, cloud, kube = admissions.cluster, admissions.cloud, admissions.kube
    names = tuple(f"shop/web-{n:03}" for n in range(workload_identity.NAMES_PER_ENTRY + 1))
    cloud.transact(lambda tx: tx.put(AnnotatedAccounts(id=cluster.id, names=names)))
    keeper, _ = workload_identity.identity_reconcilers(cloud.database, admissions.clients)
    for _ in range(2):
        cloud.call(keeper.reconcile(cluster.id))
    (path,) = kube.writes
    optional, *required = kube.objects[path]["webhooks"]
    assert (optional["failurePolicy"], "matchConditions" in optional) == ("Ignore", False)
    assert [each["failurePolicy"] for each in required] == ["Fail", "Fail"]
    lists = (each["matchConditions"][0]["expression"].partition(" in ")[2] for each in required)
    assert tuple(name for each in lists for name in json.loads(each)) == names
