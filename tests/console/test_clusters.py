"""The pages of clusters, on stand-ins for the host and for Kubernetes."""

import re
from datetime import datetime, timedelta

import pytest

from marram.cloud.eks.creation import LONGEST_PAUSE
from marram.cloud.eks.nodegroups import Nodegroup
from marram.cloud.eks.records import Cluster, ClusterStatus
from marram.cloud.record import now
from marram.controllers.nodegroups import nodegroup_controller
from marram.web.console import paging
from marram.web.console.pages import cluster_objects
from marram.web.console.timeline import timeline_of
from tests.support.console import MARKUP, pages_of
from tests.support.iam import allow, deny, new_role, new_user, trust
from tests.support.installation import until
from tests.web.observing.conftest import audited as audited

TABS = ("", "/groups", "/addons", "/access", "/updates", "/upgrade", "/stop", "/delete")


def creation(site):
    progress = site.cloud.admin("DescribeClusterProgress", cluster="demo", region="us-east-1")
    return progress["creation"]


def test_each_tab_shows_what_the_api_says(site, operator):
    site.active_cluster(accessConfig={"authenticationMode": "API"}, tags={"team": "blue"})
    site.active_group()
    site.eks.create_addon(clusterName="demo", addonName="coredns")
    site.eks.update_nodegroup_config(
        clusterName="demo", nodegroupName="workers", scalingConfig={"desiredSize": 3}
    )
    site.group_when("ACTIVE")
    trusting = trust({"Service": "pods.eks.amazonaws.com"}, Action="sts:*")
    role = new_role(site.iam, "pods", trusting)["Arn"]
    site.eks.create_pod_identity_association(
        clusterName="demo", namespace="shop", serviceAccount="cart", roleArn=role
    )
    assert "Active 1.34 3 team blue" in operator.read("clusters")
    assert "workers Active t3.medium 3" in operator.read("clusters/demo")
    assert site.node_role in operator.read("clusters/demo/groups")
    assert "v1.8.4-marram.1 kube-system" in operator.read("clusters/demo/addons")
    access = operator.read("clusters/demo/access")
    assert "AmazonEKSClusterAdminPolicy in the whole cluster" in access
    assert f"cart shop {role}" in access
    updates = operator.read("clusters/demo/updates")
    assert "Node group workers Successful ConfigUpdate DesiredSize 3" in updates
    assert "eks:CreateCluster by" in operator.read("clusters/demo/events")


def test_a_failure_comes_before_all_else_and_stays_text(site, operator):
    site.active_cluster("able")
    site.host.member_problem = f"The disk said {MARKUP}."
    site.create_cluster()
    site.until(lambda: site.cluster()["health"]["issues"])
    for tab in TABS:
        assert MARKUP in operator.read(f"clusters/demo{tab}").partition("Overview")[0]
        assert MARKUP not in operator.get(f"clusters/demo{tab}").text
    listed = operator.read("clusters")
    assert listed.index("demo") < listed.index(MARKUP) < listed.index("able")


def test_a_wait_is_named_above_the_tabs(site, operator):
    site.active_cluster()
    site.host.nodes_join = False
    site.create_group()
    site.stop_controllers()
    site.cloud.start([nodegroup_controller(site.cloud.database, site.cloud.blobs)])
    wait = "Node group workers waits for 2 Ready nodes; it has 0."
    until(lambda: wait in operator.read("clusters/demo/access").partition("Overview")[0], 30)


def test_a_user_sees_what_iam_allows_and_is_denied_nothing_unasked(site, console, audited):
    site.active_cluster()
    site.active_cluster("secret")
    own = site.cluster()["arn"]
    user = new_user(site.iam, allow("eks:ListClusters"), allow("eks:*", own))
    visitor = console.visitor(user)
    assert "Creation" not in visitor.read("clusters/demo")
    assert [each for each in audited("attempts") if "errorCode" in each] == []
    assert "not authorized to perform: eks:DescribeCluster" in visitor.read("clusters/secret", 403)
    listed = visitor.read("clusters")
    assert "demo Active" in listed
    assert "secret Active" not in listed


def test_a_cluster_of_another_region_or_of_none_is_not_found(site, operator):
    site.active_cluster()
    for path in ("/eu-west-1/clusters/demo", "clusters/other/nodes", "clusters/%3Cb%3E/kubeconfig"):
        assert "ResourceNotFoundException" in operator.read(path, 404)


def test_what_is_in_a_cluster_stays_text_and_its_warnings_come_first(
    site, operator, listings, monkeypatch
):
    def event(type, message, minute):
        metadata = {"uid": message, "creationTimestamp": f"2026-01-01T00:0{minute}:00Z"}
        return {"metadata": metadata, "type": type, "message": message, "involvedObject": {}}

    site.active_cluster()
    monkeypatch.setattr(cluster_objects, "MAX_OBJECTS", 3)
    listings.objects["events"] = [
        event("Normal", "Older.", 2),
        event("Warning", MARKUP, 1),
        event("Normal", "Newer.", 3),
        event("Normal", "Unread.", 4),
    ]
    shown = operator.read("clusters/demo/events")
    assert shown.index("Only the first 3") < shown.index(MARKUP) < shown.index("Newer.")
    assert shown.index("Newer.") < shown.index("Older.")
    assert "cannot be the name" in operator.read("clusters/demo/workloads?namespace=a/secrets%3F")


def test_the_list_turns_pages(site, operator):
    names = [f"c{number:02}" for number in range(paging.PAGE_SIZE + 1)]
    site.stop_controllers()
    for name in names:
        site.create_cluster(name)
    first, second = (each.text for each in pages_of(operator, "clusters"))
    assert sorted(re.findall(r'id="cluster-(\w+)"', first + second)) == names


def test_a_creation_has_the_times_at_which_each_part_was_seen_ready(site, operator):
    site.active_cluster()
    site.host.nodes_join = False
    site.create_group(size=1)
    (instance,) = site.until(site.instances)
    assert [step["ended"] for step in creation(site)[1]["parts"]] == [None]
    assert "so far" in operator.read("clusters/demo")
    assert "<title>until it joined" in operator.get("clusters/demo").text
    site.register(instance, ready=False)
    site.until(lambda: creation(site)[1]["parts"][0]["answered"])
    site.register(instance)
    site.group_when("ACTIVE")
    site.eks.create_addon(clusterName="demo", addonName="coredns")
    site.until(lambda: creation(site)[2]["ended"])

    plane, group, addon = before = creation(site)
    (node,) = group["parts"]
    times = [plane[each] for each in ("began", "answered", "ended")] + [group["began"]]
    times += [node[each] for each in ("began", "answered", "ended")] + [group["ended"]]
    times = [datetime.fromisoformat(each) for each in (*times, addon["began"], addon["ended"])]
    assert times == sorted(times)
    assert "in all" in operator.read("clusters/demo")

    site.host.nodes_join = True
    site.eks.update_nodegroup_config(
        clusterName="demo", nodegroupName="workers", scalingConfig={"desiredSize": 2}
    )
    site.eks.update_addon(clusterName="demo", addonName="coredns", configurationValues="{}")
    site.group_when("ACTIVE")
    assert creation(site) == before


def test_a_creation_leaves_out_what_came_long_after_and_what_was_never_timed(site, operator):
    site.active_cluster()
    site.active_group()
    site.change(Nodegroup, created=now() + LONGEST_PAUSE + timedelta(seconds=1))
    assert [step["kind"] for step in creation(site)] == ["cluster"]
    site.change(ClusterStatus, creation_ended=None, first_served=None)
    assert "Creation" not in operator.read("clusters/demo")


def test_a_failed_creation_ends_its_timeline(site, operator):
    site.host.member_problem = "There is no room."
    site.create_cluster()
    site.change(Cluster, deadline=now())
    site.cluster_when("FAILED")
    page = operator.read("clusters/demo")
    assert "Control plane until its API server answered failed after" in page


@pytest.mark.parametrize("seconds", [0, 0.04, 7, 9.8, 61, 3599, 10**6])
def test_a_timeline_of_any_length_fits_its_chart(seconds):
    began = now()
    times = {"began": began, "ended": began + timedelta(seconds=seconds), "answered": None}
    timeline = timeline_of([{"failed": False, "parts": [], **times}])
    (bar,) = timeline.bars
    assert 0 == bar.start <= bar.end <= 100
    assert 1 <= len(timeline.ticks) <= 8


@pytest.mark.parametrize(
    "condition",
    [
        {"IpAddress": {"aws:SourceIp": "127.0.0.0/8"}},
        {"StringEquals": {"aws:UserAgent": "marram-console"}},
    ],
)
def test_a_policys_conditions_hold_for_every_way_that_a_page_asks(site, console, condition):
    site.active_cluster()
    only = console.visitor(new_user(site.iam, allow(Condition=condition)))
    assert "Creation" in only.read("clusters/demo")
    assert "No node has joined it" in only.read("clusters/demo/nodes")
    actions = ["marram:*", "eks:AccessKubernetesApi"]
    barred = console.visitor(new_user(site.iam, allow(), deny(actions, Condition=condition)))
    assert "eks:AccessKubernetesApi" in barred.read("clusters/demo/nodes")
    assert barred.post("clusters/demo/stop").status_code == 403


def test_a_page_that_is_refused_has_the_styles_of_the_one_that_it_may_become(site, operator):
    def styles():
        return re.findall(r'rel="stylesheet" href="(\S+)"', operator.get("clusters/demo").text)

    while_absent = styles()
    site.active_cluster()
    assert while_absent == styles() != []
