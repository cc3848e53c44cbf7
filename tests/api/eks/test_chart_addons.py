"""What Marram adds to the objects that a chart renders."""

import copy

import pytest

from marram.cloud.eks.addon_catalogue import Chart
from marram.controllers import addon_charts
from marram.kube.objects import manifest
from tests.support.addons import Addons

BUNDLE = "/api/v1/namespaces/{}/configmaps/marram-aws-ca"
KINDS = {("v1", "Pod"): ("pods", True), ("batch/v1", "CronJob"): ("cronjobs", True)}
OWN_REGION = {"name": "AWS_REGION", "value": "eu-west-1"}
POD = {
    "initContainers": [{"name": "first", "env": [OWN_REGION]}],
    "containers": [{"name": "main", "env": None}],
    "volumes": None,
}


@pytest.fixture
def rendered(site, monkeypatch):
    """What Helm is to make of the chart `tool`."""
    objects = []

    async def render(*_):
        return copy.deepcopy(objects)

    async def served_kinds(*_):
        return dict(KINDS)

    monkeypatch.setattr(addon_charts, "_render", render)
    monkeypatch.setattr(addon_charts, "_served_kinds", served_kinds)
    site.active_cluster(version="1.34")
    chart = Chart(
        id="tool",
        name="tool",
        version="v1.0.0",
        namespace="tool",
        kubernetes=("1.34",),
        schema={},
        defaults={},
        requires_configuration=False,
        archive=b"",
    )
    site.cloud.transact(lambda tx: tx.put(chart))
    return objects


@pytest.fixture
def addons(site):
    return Addons(site.eks, "demo", site.until)


def test_pods_with_no_role_get_the_region_and_a_bundle_that_outlives_them(site, rendered, addons):
    schedule = {"jobTemplate": {"spec": {"template": {"spec": copy.deepcopy(POD)}}}}
    rendered.append(manifest("v1", "Pod", "once", spec=POD))
    rendered.append(manifest("batch/v1", "CronJob", "daily", "other", spec=schedule))
    addons.add("tool")
    objects = site.kube().objects
    pod = objects["/api/v1/namespaces/tool/pods/once"]["spec"]
    daily = objects["/apis/batch/v1/namespaces/other/cronjobs/daily"]["spec"]
    assert daily["jobTemplate"]["spec"]["template"]["spec"] == pod
    (first,), (main,) = pod["initContainers"], pod["containers"]
    assert [each for each in first["env"] if "REGION" in each["name"]] == [OWN_REGION]
    told = {each["name"]: each["value"] for each in main["env"]}
    assert told["AWS_REGION"] == "us-east-1"
    assert told["AWS_CA_BUNDLE"] == f"{main['volumeMounts'][0]['mountPath']}/ca-bundle.crt"
    assert pod["volumes"][0]["configMap"] == {"name": "marram-aws-ca"}
    addons.remove("tool")
    for namespace in ("tool", "other"):
        bundle = objects[BUNDLE.format(namespace)]["data"]["ca-bundle.crt"]
        assert bundle.endswith(site.cloud.ca_bundle.read_text())


def test_a_role_with_no_service_account_to_go_to_fails(site, rendered, addons):
    rendered.append(manifest("v1", "Pod", "once", spec=POD))
    addons.create("tool", serviceAccountRoleArn=site.node_role)
    (issue,) = addons.when("CREATE_FAILED", "tool")["health"]["issues"]
    assert "makes no ServiceAccount" in issue["message"]


def test_a_malformed_pod_fails(rendered, addons):
    rendered.append(manifest("v1", "Pod", "once", spec="text"))
    addons.create("tool")
    (issue,) = addons.when("CREATE_FAILED", "tool")["health"]["issues"]
    assert "malformed object" in issue["message"]
