"""How nodes leave: by a smaller size, by their group's deletion, and by a new version."""

import pytest

from marram.cloud.autoscaling.records import Departure
from marram.cloud.ec2.images import add_image
from marram.cloud.ec2.records import Instance
from marram.cloud.eks.records import Cluster
from marram.cloud.eks.updates import Update
from marram.cloud.installation import Host
from marram.controllers.node_pods import CRITICAL_PRIORITY
from marram.controllers.nodes import EXCLUDING_LABEL
from tests.api.eks.test_nodegroups import ROOM_FOR_ONE_NODE_MIB, issues, outcome, resize, update
from tests.support.cloud import refused

NAMES = {"clusterName": "demo", "nodegroupName": "workers"}


@pytest.fixture(autouse=True)
def kube(site):
    site.active_cluster(version="1.33")
    return site.kube()


def upgrade(site, **request):
    site.change(Cluster, version="1.34")
    return site.eks.update_nodegroup_version(**NAMES, **request)["update"]


def guard(kube, instance):
    kube.put_pod("guarded", instance.hostname)
    kube.guarded.add("guarded")


def is_open(kube, instance):
    node = kube.nodes[instance.hostname]
    excluded = EXCLUDING_LABEL in node["metadata"].get("labels", {})
    return not (node["spec"].get("unschedulable") or excluded)


def awaited(site, text):
    site.until(lambda: text in getattr(site.record(Departure), "waiting_for", ""))


def test_a_scale_down_drains_within_budgets_until_its_deadline(site, kube):
    site.active_group()
    kept, going = site.instances()
    kube.put_pod("web", going.hostname)
    kube.put_pod("agent", going.hostname, "DaemonSet/agent")
    guard(kube, going)
    shrinking = resize(site, 1)
    (issue,) = issues(site)
    assert (issue["code"], issue["resourceIds"]) == ("PodEvictionFailure", [going.id])
    assert "default/guarded" in issue["message"]
    assert (kube.evicted, is_open(kube, going), is_open(kube, kept)) == (["web"], False, True)
    site.pass_deadlines(Departure)
    assert outcome(site, shrinking)["status"] == "Successful"
    assert site.instances() == [kept]


def test_a_draining_node_is_taken_back_when_the_size_rises_again(site, kube):
    site.active_group()
    both = site.instances()
    guard(kube, both[1])
    resize(site, 1)
    issues(site)
    assert outcome(site, resize(site, 2))["status"] == "Successful"
    assert site.instances() == both
    assert is_open(kube, both[1])
    assert site.group()["health"]["issues"] == []


def test_a_deletion_heeds_budgets_only_while_their_pods_have_somewhere_to_go(site, kube):
    site.active_group(size=1)
    site.active_group("other", size=1)
    guard(kube, site.instances()[0])
    site.eks.delete_nodegroup(**NAMES)
    assert "default/guarded" in issues(site)[0]["message"]
    departure = site.record(Departure)
    assert round((departure.deadline - departure.created).total_seconds()) == 300
    site.delete_group("other")
    site.until(lambda: not site.eks.list_nodegroups(clusterName="demo")["nodegroups"])


def test_a_roll_keeps_a_replica_serving_and_moves_critical_pods_last(site, kube):
    site.active_group(size=1)
    (old,) = site.instances()
    kube.put_pod("controller", old.hostname, "ReplicaSet/controller", priority=CRITICAL_PRIORITY)
    for name in ("web-1", "web-2"):
        kube.put_pod(name, old.hostname, "ReplicaSet/web")
    kube.put_pod("web-3", "elsewhere", "ReplicaSet/web", ready=False)
    change = upgrade(site)
    awaited(site, "another pod to serve in place of default/web-2")
    assert kube.evicted == ["web-1"]

    kube.put_pod("web-4", "elsewhere", "ReplicaSet/web", ready=False)
    kube.put_pod("web-3", "elsewhere", "ReplicaSet/web")
    awaited(site, "the new pod default/web-4")
    assert kube.evicted == ["web-1", "web-2"]
    kube.put_pod("web-4", "elsewhere", "ReplicaSet/web")
    assert outcome(site, change)["status"] == "Successful"
    assert kube.evicted[2:] == ["controller"]
    (new,) = site.instances()
    assert (new.kubernetes, new.zone, site.group()["version"]) == ("1.34", old.zone, "1.34")


def test_a_roll_replaces_as_many_at_a_time_as_its_update_config_says(site, kube):
    site.change(Host, memory_mib=65536)
    site.active_group(size=4, updateConfig={"maxUnavailablePercentage": 50})
    old = site.instances()
    site.host.nodes_join = False
    change = upgrade(site)
    first, second = site.until(lambda: site.instances()[5:] and site.instances()[4:])
    assert all(is_open(kube, each) for each in old)
    for instance in old:
        kube.put_pod(instance.id, instance.hostname)
    kube.guarded = set(kube.pods)
    site.register(first)
    site.until(lambda: not any(is_open(kube, each) for each in old))
    (issue,) = issues(site)
    assert site.record(Instance, id=issue["resourceIds"][0]).zone == first.zone
    site.register(second)
    assert len(site.instances()) == 6
    site.host.nodes_join, kube.guarded = True, set()
    assert outcome(site, change)["status"] == "Successful"
    assert [each.kubernetes for each in site.instances()] == ["1.34"] * 4


def test_the_minimal_strategy_needs_no_room_for_another_node(site):
    site.change(Host, memory_mib=ROOM_FOR_ONE_NODE_MIB)
    site.active_group(size=1)
    change = upgrade(site)
    assert "updateStrategy MINIMAL" in issues(site)[0]["message"]
    update(site, updateConfig={"updateStrategy": "MINIMAL"})
    assert outcome(site, change)["status"] == "Successful"
    assert [each.kubernetes for each in site.instances()] == ["1.34"]


@pytest.mark.parametrize("end", ["Failed", "Cancelled"])
def test_a_blocking_pod_is_named_at_once_and_giving_up_restores_the_group(site, kube, end):
    before = site.active_group(size=1)
    (old,) = site.instances()
    guard(kube, old)
    change = upgrade(site)
    asked = {"name": "demo", "nodegroupName": "workers", "updateId": change["id"]}
    (error,) = site.until(lambda: site.eks.describe_update(**asked)["update"]["errors"])
    assert (error["errorCode"], error["resourceIds"]) == ("PodEvictionFailure", [old.id])
    assert "default/guarded" in error["errorMessage"]

    if end == "Failed":
        site.pass_deadlines(Update)
    else:
        site.eks.cancel_update(name="demo", updateId=change["id"])
    assert outcome(site, change)["status"] == end
    site.until(lambda: site.instances() == [old] and is_open(kube, old))
    assert site.group()["releaseVersion"] == before["releaseVersion"]

    assert outcome(site, upgrade(site, force=True))["status"] == "Successful"
    assert ([each.kubernetes for each in site.instances()], kube.pods) == (["1.34"], {})


def test_a_group_moves_among_releases_and_the_versions_that_its_cluster_allows(site):
    first = site.active_group(size=1)["releaseVersion"]

    def move(**request):
        change = site.eks.update_nodegroup_version(**NAMES, **request)["update"]
        assert outcome(site, change)["status"] == "Successful"
        (instance,) = site.instances()
        return instance

    veteran = move()
    rebuilt = site.cloud.transact(lambda tx: add_image(tx, "1.33.9", ("rebuilt",), "Rebuilt"))
    assert move(releaseVersion=first) == veteran
    assert move().layers == ("rebuilt",)
    assert site.group()["releaseVersion"] == rebuilt.release_version
    assert move(version="1.32").kubernetes == "1.32"
    for request, cause in [
        ({"version": "1.34"}, "whose nodes have 1.32 or 1.33"),
        ({"version": "1.31"}, "'1.31'"),
        ({"releaseVersion": "1.33.0-1"}, rebuilt.release_version),
        ({"version": "1.32", "releaseVersion": first}, "Kubernetes 1.32 has no"),
    ]:
        with refused("InvalidParameterException", cause):
            move(**request)
