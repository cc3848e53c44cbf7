"""Node groups under races, crashes and faults. The host's real reconciler runs on a faulty driver.

tests/system/day_two/test_groups.py repeats some of them on real nodes.
"""

from datetime import timedelta

import pytest

from marram.cloud.autoscaling.records import Departure
from marram.cloud.ec2.records import Instance, Machine, console_blob
from marram.cloud.eks.nodegroups import Nodegroup
from marram.cloud.eks.nodes import Node
from marram.cloud.eks.records import ClusterStatus
from marram.cloud.eks.updates import Update
from marram.cloud.installation import Host
from marram.controllers import node_health
from marram.host.machines import Machines
from marram.reconcile.queue import waker
from tests.api.eks.test_nodegroups import ROOM_FOR_ONE_NODE_MIB, issues, outcome, resize
from tests.support.cloud import refused
from tests.support.ec2 import IMAGE


class Driver:
    """A machine that boots joins at once, unless a test says otherwise."""

    def __init__(self, site):
        self.fails = lambda instance: False
        self.joins = True
        self.most_running = 0
        self.generations = {}
        self._site = site
        self._kube = site.kube()
        self._wakers = {}

    def kill(self, *ids):
        def die(_):
            for id in ids:
                del self.generations[id]
                self._wakers[id]()

        self._site.cloud.read(die)

    async def running(self, id):
        self._wakers[id] = waker.get()
        return self.generations.get(id)

    async def boot(self, boot):
        instance = boot.instance
        if self.fails(instance):
            raise OSError("There is no loop device left.")
        self.generations[instance.id] = boot.generation
        self.most_running = max(self.most_running, len(self.generations))
        if self.joins:
            self._kube.put_node(instance.hostname, f"aws:///{instance.zone}/{instance.id}")

    async def halt(self, id):
        self.generations.pop(id, None)

    remove = halt


@pytest.fixture(autouse=True)
def driver(site, monkeypatch):
    for name in ("DEATH_PATIENCE", "START_PATIENCE"):
        monkeypatch.setattr(node_health, name, timedelta(milliseconds=30))
    site.active_cluster()
    driver = Driver(site)
    site.host.machines = Machines(site.cloud.database, driver)
    return driver


def ever_launched(site):
    return site.cloud.read(lambda tx: tx.all(Instance))


def ailments(site):
    return site.cloud.read(lambda tx: node_health.ailments_of(tx, tx.find(Nodegroup).id))


def settles_at(site, size):
    def settled():
        names = {each.hostname for each in site.instances()}
        return len(names) == size and names == set(site.kube().nodes)

    site.until(settled)


def test_b1_overlapping_updates_and_retries_settle_at_their_size_and_never_pass_it(site):
    site.active_group(size=1)
    request = {"clusterName": "demo", "nodegroupName": "workers", "clientRequestToken": "a" * 36}
    request["scalingConfig"] = {"desiredSize": 3}
    first, retry = (site.eks.update_nodegroup_config(**request)["update"] for _ in "12")
    assert first["id"] == retry["id"]
    assert {outcome(site, each)["status"] for each in (resize(site, 3), first)} == {"Successful"}
    settles_at(site, 3)
    assert len(ever_launched(site)) == 3


def test_b2_lowering_the_size_during_a_scale_up_leaves_no_stray_instance(site, driver):
    site.active_group(size=1)
    veteran = site.instances()
    driver.joins = False
    growth = resize(site, 4)
    site.until(lambda: len(driver.generations) == 4)
    assert outcome(site, resize(site, 1))["status"] == "Successful"
    assert outcome(site, growth)["status"] == "Cancelled"
    assert site.instances() == veteran
    assert list(driver.generations) == [veteran[0].id]


def test_b3_a_restart_while_scaling_changes_nothing_however_long_the_absence(site, driver):
    site.active_group(size=1)
    driver.joins = False
    growth = resize(site, 3)
    site.until(lambda: len(driver.generations) == 3)
    site.stop_controllers()
    site.pass_deadlines(Update)
    site.start_controllers()
    for instance in site.instances():
        site.register(instance)
    assert outcome(site, growth)["status"] == "Successful"

    kube = site.kube()
    for instance in site.instances():
        kube.put_pod(instance.id, instance.hostname)
    kube.guarded = set(kube.pods)
    shrinking = resize(site, 1)
    site.until(lambda: len(site.group()["health"]["issues"]) == 2)
    site.stop_controllers()
    kube.guarded = set()
    site.start_controllers()
    assert outcome(site, shrinking)["status"] == "Successful"
    settles_at(site, 1)
    assert (len(ever_launched(site)), len(kube.evicted)) == (3, 2)


def test_b4_a_lack_of_capacity_is_refused_reported_and_recovered_from(site):
    site.change(Host, memory_mib=ROOM_FOR_ONE_NODE_MIB)
    site.create_group()
    (issue,) = issues(site)
    assert issue["code"] == "AsgInstanceLaunchFailures"
    assert "InsufficientInstanceCapacity" in issue["message"]
    with refused("InsufficientInstanceCapacity", "No host has room", 400):
        site.ec2.run_instances(
            ImageId=IMAGE,
            InstanceType="t3.medium",
            SubnetId=site.subnets[0],
            MinCount=1,
            MaxCount=1,
        )
    with refused("ResourceInUseException", "CREATING"):
        resize(site, 1)
    site.change(Host, memory_mib=8192)
    assert site.group_when("ACTIVE")["health"]["issues"] == []


def test_b5_a_group_whose_nodes_never_join_fails_with_their_own_error(site, driver):
    site.active_group("other")
    driver.joins = False
    site.create_group(size=1)
    instance = site.until(lambda: site.instances()[2:])[0]
    site.cloud.blobs.path(console_blob(instance.id)).write_text("marram: error: no CRI\nbye\n")
    assert issues(site)
    assert site.group()["status"] == "CREATING"
    site.pass_deadlines(Nodegroup)
    (issue,) = site.group_when("CREATE_FAILED")["health"]["issues"]
    assert (issue["code"], issue["resourceIds"]) == ("NodeCreationFailure", [instance.id])
    assert issue["message"].endswith("no CRI")
    site.delete_group()


def test_b6_only_the_launches_that_failed_are_made_again(site, driver):
    tried = {}
    driver.fails = lambda instance: tried.setdefault(instance.id, len(tried)) in (0, 2)
    site.active_group(size=3)
    settles_at(site, 3)
    assert (len(ever_launched(site)), driver.most_running) == (5, 3)
    failed = [each for each in site.activities() if each["StatusCode"] == "Failed"]
    assert ["no loop device" in each["StatusMessage"] for each in failed] == [True, True]


def test_b7_a_group_whose_every_launch_fails_ends_create_failed_with_the_reason(site, driver):
    driver.fails = lambda instance: True
    site.create_group()
    site.until(lambda: len(ever_launched(site)) > 2)
    site.pass_deadlines(Nodegroup)
    assert "no loop device" in site.group_when("CREATE_FAILED")["health"]["issues"][0]["message"]
    site.delete_group()


@pytest.mark.parametrize("fate", ["killed", "terminate_instances", "stop_instances"])
def test_b8_a_lost_node_is_replaced_in_its_zone_and_its_node_object_goes(site, driver, fate):
    site.active_group()
    kept, lost = site.instances()
    if fate == "killed":
        driver.kill(lost.id)
    else:
        getattr(site.ec2, fate)(InstanceIds=[lost.id])
    site.until(lambda: lost.hostname not in site.kube().nodes)
    settles_at(site, 2)
    first, successor = site.instances()
    assert (first, successor.zone) == (kept, lost.zone)


def test_machines_that_went_down_with_the_service_start_again_in_place(site, driver):
    site.active_group()
    before = site.instances()
    site.stop_controllers()
    site.host.machines = Machines(site.cloud.database, driver)
    driver.kill(*driver.generations)
    site.start_controllers()
    site.until(lambda: len(driver.generations) == 2)
    assert ever_launched(site) == before


def test_nothing_is_replaced_while_the_control_plane_is_away(site, driver):
    site.active_group(size=1)
    (dead,) = site.instances()
    site.kube().outage = "connection refused"
    site.until(lambda: not site.record(ClusterStatus).serving)
    driver.kill(dead.id)
    site.until(lambda: site.record(Machine).dead)
    assert ailments(site) == []
    site.kube().outage = None
    site.until(lambda: len(ever_launched(site)) == 2)


def test_nodes_that_stay_not_ready_go_one_at_a_time_and_only_for_a_ready_successor(
    site, driver, monkeypatch
):
    monkeypatch.setattr(node_health, "READY_PATIENCE", timedelta(milliseconds=30))
    site.active_group(size=3, nodeRepairConfig={"enabled": False})
    silent = site.instances()
    driver.joins = False
    for instance in silent:
        site.register(instance, ready=False)
    site.until(lambda: not site.record(Node, ready=True))
    assert ailments(site) == []

    names = {"clusterName": "demo", "nodegroupName": "workers"}
    site.eks.update_nodegroup_config(**names, nodeRepairConfig={"enabled": True})
    successor = site.until(lambda: ever_launched(site)[3:])[0]
    site.until(lambda: site.activities()[0]["StatusCode"] == "Successful")
    site.until(lambda: site.instances() == [*silent[:2], successor] and not site.record(Departure))
    site.register(successor, ready=False)
    site.until(lambda: site.record(Node, instance_id=successor.id))
    assert [each.patience for each in ailments(site)] == [node_health.ABSENCE_PATIENCE]
    driver.joins = True
    site.register(successor)
    site.until(lambda: {each.id for each in silent}.isdisjoint(i.id for i in site.instances()))
    settles_at(site, 3)
    assert len(ever_launched(site)) == 6
