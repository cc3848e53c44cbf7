from datetime import timedelta

import pytest

from marram.cloud.eks.records import Cluster, Member, member_console_blob
from marram.cloud.eks.snapshots import ClusterSnapshot
from marram.cloud.eks.updates import Update, UpdateResult
from marram.cloud.eks.upgrades import VersionChange
from marram.cloud.record import now
from marram.controllers import version_changes
from marram.kube.objects import KubeError
from tests.support.addons import Addons
from tests.support.cloud import refused
from tests.support.fake_etcd import run_etcd
from tests.support.upgrades import Upgrades

BACK = "ROLLBACK_READINESS"


@pytest.fixture
def upgrades(site, monkeypatch):
    monkeypatch.setattr(version_changes, "POLL_SECONDS", 0.01)
    site.active_cluster(version="1.32")
    return Upgrades(site.eks, "demo", site.until)


@pytest.fixture
def etcd(site, tmp_path):
    return run_etcd(site.cloud, tmp_path)


def never_ready_at(site, minor):
    kube = site.kube()

    async def check_ready():
        if kube.version.startswith(f"v{minor}"):
            raise KubeError("etcd failed")

    kube.check_ready = check_ready


def await_switch(site):
    site.until(lambda: site.record(Cluster).next_version)


def message_of(update):
    (error,) = update["errors"]
    return error["errorMessage"]


def test_up_one_version_after_a_snapshot_and_back(site, upgrades, etcd):
    begun = upgrades.begin("1.33", clientRequestToken="once")
    assert (begun["type"], begun["params"][0]) == (
        "VersionUpdate",
        {"type": "Version", "value": "1.33"},
    )
    assert upgrades.ended(begun)["status"] == "Successful"
    assert upgrades.begin("1.33", clientRequestToken="once")["id"] == begun["id"]
    assert (site.cluster()["version"], site.cluster()["status"]) == ("1.33", "ACTIVE")
    snapshot = site.record(ClusterSnapshot, reason="upgrade")
    assert (snapshot.version, snapshot.state) == ("1.32", "completed")

    later = upgrades.move("1.34")
    with refused("InvalidParameterException", "cannot skip 1.33"):
        upgrades.begin("1.32", force=True)
    back = upgrades.move("1.33")
    assert (back["type"], site.cluster()["version"]) == ("VersionRollback", "1.33")
    with refused("InvalidParameterException", "did not come to 1.33 by an upgrade"):
        upgrades.begin("1.32", force=True)
    pages = site.eks.get_paginator("list_updates").paginate(name="demo", maxResults=2)
    assert sorted(pages.search("updateIds")) == sorted(each["id"] for each in (begun, later, back))


def test_refusals_name_their_cause_and_change_nothing(site, upgrades, monkeypatch):
    before = site.record(Cluster)
    for version, more, cause in [
        ("1.34", {"force": True}, "from 1.32 to 1.34. Cluster demo moves one minor version"),
        ("1.32", {}, "already at version 1.32"),
        ("1.35", {}, "Marram runs 1.32, 1.33, 1.34"),
        ("banana", {}, "Unsupported Kubernetes version 'banana'"),
        ("1.33", {"rollbackConfig": {"timeoutMinutes": 120}}, "is an upgrade"),
    ]:
        with refused("InvalidParameterException", cause):
            upgrades.begin(version, **more)
    monkeypatch.setattr(type(site.cloud.cache), "minors", lambda _: ["1.32"])
    with refused("InvalidParameterException", "marram setup --kubernetes 1.33"):
        upgrades.begin("1.33")
    with refused("InvalidParameterException", "not both"):
        site.eks.list_updates(name="demo", nodegroupName="a", addonName="b")
    assert (site.record(Cluster), site.record(Update)) == (before, None)


def test_nodes_and_add_ons_hold_up_a_change_unless_it_is_forced(site, upgrades, etcd):
    addons = Addons(site.eks, "demo", site.until)
    site.active_group(size=0)
    addons.add("kube-proxy")
    upgrades.move("1.33")
    assert addons.change("kube-proxy", configurationValues="{}")["status"] == "Successful"
    assert addons.describe("kube-proxy")["addon"]["addonVersion"] == "v1.32.3-marram.1"
    assert upgrades.status_of("kube-proxy version skew") == "WARNING"
    with refused("InvalidParameterException", "v1.33.4-marram.1, v1.32.3-marram.1"):
        addons.update("kube-proxy", addonVersion="v1.34.0-eksbuild.2")
    with refused("InvalidRequestException", "Node group workers is at 1.32"):
        upgrades.begin("1.34")

    addons.change("kube-proxy", addonVersion="v1.33.0-eksbuild.2")
    with refused("InvalidRequestException", "kube-proxy v1.33.4-marram.1 is not made for 1.32"):
        upgrades.begin("1.32")
    details = upgrades.insight("EKS add-on version compatibility", BACK)["categorySpecificSummary"]
    assert details["addonCompatibilityDetails"][0]["compatibleVersions"] == ["v1.32.3-marram.1"]
    upgrades.move("1.34", force=True)


def test_a_rollback_looks_for_objects_that_it_would_strand(site, upgrades, etcd):
    upgrades.move("1.33")
    site.until(lambda: upgrades.status_of("API compatibility", BACK) == "PASSING")
    ranges = [{"metadata": {"name": name}} for name in ("kubernetes", "extra")]
    listing = {"kind": "List", "apiVersion": "networking.k8s.io/v1", "items": ranges}
    site.kube().objects["/apis/networking.k8s.io/v1/servicecidrs?limit=20"] = listing
    serial = site.record(Cluster).serial
    failed = upgrades.ended(upgrades.begin("1.32"))
    assert "compatibility: /apis/networking.k8s.io/v1/servicecidrs/extra exists." in message_of(
        failed
    )
    assert site.record(Cluster).serial == serial

    site.change(UpdateResult, created=now() - timedelta(days=7))
    with refused("InvalidParameterException", "The time for that ended"):
        upgrades.begin("1.32", force=True)
    assert upgrades.insights(categories=[BACK]) == []


def test_a_control_plane_that_does_not_come_up_goes_back(site, upgrades, etcd):
    never_ready_at(site, "1.33")
    begun = upgrades.begin("1.33")
    await_switch(site)
    assert (site.cluster()["version"], site.cluster()["status"]) == ("1.32", "UPDATING")
    with refused("ResourceInUseException", "UPDATING"):
        upgrades.begin("1.33")
    site.stop_controllers()
    console = site.cloud.blobs.path(member_console_blob(site.record(Member).id))
    console.write_text("marram: error: kube-apiserver exited with status 1: bad flag\n" * 5)
    site.start_controllers()
    assert message_of(upgrades.ended(begun)).endswith("bad flag\nIt is back at 1.32.")

    silent = upgrades.begin("1.33")
    await_switch(site)
    site.pass_deadlines(VersionChange)
    assert "did not come up at 1.33. The API server is not ready" in message_of(
        upgrades.ended(silent)
    )
    cluster = site.cluster()
    assert (cluster["version"], cluster["status"], site.kube().version) == (
        "1.32",
        "ACTIVE",
        "v1.32.0",
    )


def test_an_upgrade_needs_its_snapshot(site, upgrades, etcd):
    etcd.faults["save"] = "No space left on device"
    assert "No space left" in message_of(upgrades.ended(upgrades.begin("1.33", force=True)))
    assert site.record(Cluster).serial == 0


def test_cancelling(site, upgrades, tmp_path):
    waiting = upgrades.begin("1.33")  # Nothing takes snapshots yet.
    assert upgrades.cancel(waiting)["cancellation"]["status"] == "InProgress"
    ended = upgrades.ended(waiting)
    assert (ended["status"], ended["cancellation"]["status"]) == ("Cancelled", "Successful")
    with refused("InvalidStateException", "has ended Cancelled"):
        upgrades.cancel(waiting)

    run_etcd(site.cloud, tmp_path)
    never_ready_at(site, "1.33")
    begun = upgrades.begin("1.33")
    await_switch(site)
    upgrades.cancel(begun)
    assert (upgrades.ended(begun)["status"], site.kube().version) == ("Cancelled", "v1.32.0")

    never_ready_at(site, "1.34")
    upgrades.move("1.33")
    never_ready_at(site, "1.32")
    back = upgrades.begin("1.32", force=True)
    await_switch(site)
    with refused("InvalidStateException", "rollback has begun"):
        upgrades.cancel(back)

    site.active_cluster("other")
    with refused("ResourceNotFoundException", "no update"):
        site.eks.cancel_update(name="other", updateId=back["id"])
    setting = site.eks.update_cluster_config(name="other", deletionProtection=True)["update"]
    with refused("InvalidRequestException", "Only a change of version"):
        site.eks.cancel_update(name="other", updateId=setting["id"])


def test_no_node_gets_ahead_of_a_control_plane_that_is_rolling_back(site, upgrades, etcd):
    site.active_group(size=0)
    upgrades.move("1.33")
    never_ready_at(site, "1.32")
    upgrades.begin("1.32")
    await_switch(site)
    with refused("ResourceInUseException", "rolling back to 1.32"):
        site.eks.update_nodegroup_version(clusterName="demo", nodegroupName="workers")
    with refused("ResourceInUseException", "rolling back to 1.32"):
        site.create_group("more")


def test_a_node_groups_roll_is_cancelled_under_its_clusters_name(site, upgrades, etcd):
    site.active_group(size=1)
    upgrades.move("1.33")
    site.host.nodes_join = False
    roll = site.eks.update_nodegroup_version(clusterName="demo", nodegroupName="workers")["update"]
    upgrades.cancel(roll)
    assert upgrades.ended(roll, nodegroupName="workers")["status"] == "Cancelled"
    assert site.group()["version"] == "1.32"


def test_a_rollback_that_cannot_begin_is_cancelled_at_its_timeout(site, upgrades, etcd):
    upgrades.move("1.33")
    with refused("InvalidParameterException", "from 120 to 10080"):
        upgrades.begin("1.32", rollbackConfig={"timeoutMinutes": 119})
    site.stop_controllers()
    back = upgrades.begin("1.32", rollbackConfig={"timeoutMinutes": 120})
    change = site.record(VersionChange)
    assert round((change.deadline - change.created) / timedelta(minutes=1)) == 120
    site.kube().outage = "no answer"
    site.pass_deadlines(VersionChange)
    site.start_controllers()
    ended = upgrades.ended(back)
    assert (ended["status"], site.cluster()["version"]) == ("Cancelled", "1.33")
    assert "timed out waiting for fresh insights" in message_of(ended)
