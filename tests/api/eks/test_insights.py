import json
from datetime import timedelta

import pytest

from marram.cloud.eks.insight_records import ApiUse, InsightsRefresh
from marram.cloud.eks.nodes import Node
from marram.cloud.eks.records import Member
from marram.cloud.record import now
from marram.host.api_use import api_use_reader
from tests.support.cloud import refused
from tests.support.upgrades import Upgrades

REMOVED = "Deprecated APIs removed in Kubernetes v1.34"


@pytest.fixture
def upgrades(site):
    site.active_cluster(version="1.33")
    return Upgrades(site.eks, "demo", site.until)


def request_line(agent, days_ago=0, deprecated=True):
    marks = {"k8s.io/deprecated": "true", "k8s.io/removed-release": "1.34"}
    event = {
        "userAgent": agent,
        "objectRef": {
            "apiGroup": "admissionregistration.k8s.io",
            "apiVersion": "v1beta1" if deprecated else "v1",
            "resource": "validatingadmissionpolicies",
        },
        "stageTimestamp": (now() - timedelta(days=days_ago)).isoformat(),
        "annotations": marks if deprecated else {},
    }
    return json.dumps(event) + "\n"


def test_skew_is_that_of_the_kubelets_as_they_are_seen(site, upgrades):
    assert {each["insightStatus"]["status"] for each in upgrades.insights()} == {"PASSING"}
    site.active_group(size=1)
    before = upgrades.insight("Kubelet version skew")
    site.change(Node, kubelet_version="v1.32.3")
    (failing,) = upgrades.insights(statuses=["ERROR"], kubernetesVersions=["1.34"])
    assert (failing["id"], failing["name"]) == (before["id"], "Kubelet version skew")
    assert failing["lastTransitionTime"] > before["lastTransitionTime"]
    node = upgrades.insight("Kubelet version skew")["resources"][-1]
    assert node["kubernetesResourceUri"] == f"/api/v1/nodes/{site.record(Node).name}"

    for version, status in [("v1.32.3", "WARNING"), ("v1.30.0", "ERROR"), ("v1.x", "PASSING")]:
        site.change(Node, kubelet_version=version, group_key=None)
        assert upgrades.status_of("Kubelet version skew") == status
    with refused("ResourceNotFoundException", "no insight"):
        site.eks.describe_insight(clusterName="demo", id="nothing")


def test_requests_are_counted_once_by_client_for_30_days(site, upgrades, tmp_path):
    site.cloud.start([api_use_reader(site.cloud.database, lambda id: tmp_path / id)])
    site.until(lambda: site.record(ApiUse))
    assert upgrades.status_of(REMOVED) == "UNKNOWN"
    log = tmp_path / site.record(Member).id / "var/log/audit.log"
    log.parent.mkdir(parents=True)
    log.write_text(request_line("old", days_ago=31) + request_line("new", deprecated=False))
    upgrades.refresh()
    assert upgrades.status_of(REMOVED) == "PASSING"

    with log.open("a") as file:
        file.write(request_line("helm", 3) + request_line("kube-controller-manager/v1.33.4"))
        file.write('{"cut short": "k8s.io/deprecated\n')
    upgrades.refresh()
    with log.open("a") as file:
        file.write(request_line("helm"))
    log.rename(log.with_name("audit-rotated.log"))
    log.write_text(request_line("helm"))
    upgrades.refresh()
    upgrades.refresh()
    (api,) = upgrades.insight(REMOVED)["categorySpecificSummary"]["deprecationDetails"]
    (client,) = api["clientStats"]
    assert (client["userAgent"], client["numberOfRequestsLast30Days"]) == ("helm", 3)
    assert (api["stopServingVersion"], api["replacedWith"]) == (
        "1.34",
        api["usage"].replace("beta1", ""),
    )
    with refused("InvalidRequestException", "'helm' called /apis/admissionregistration.k8s.io"):
        upgrades.begin("1.34")


def test_a_refresh_that_cannot_reach_the_cluster_fails(site, upgrades):
    with refused("ResourceNotFoundException", "No refresh"):
        upgrades.last_refresh()
    site.kube().outage = "no answer"
    site.until(lambda: upgrades.status_of("Cluster health issues") == "ERROR")
    assert site.eks.start_insights_refresh(clusterName="demo")["status"] == "IN_PROGRESS"
    site.change(InsightsRefresh, created=now() - timedelta(minutes=1))
    site.until(lambda: upgrades.last_refresh()["status"] == "FAILED")
    assert upgrades.last_refresh()["message"] == "The API server is not ready."
