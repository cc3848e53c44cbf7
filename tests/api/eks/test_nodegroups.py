import json

import pytest

from marram.cloud.ec2.records import Machine
from marram.cloud.eks.access import AccessEntry
from marram.cloud.eks.access_config_map import AuthMap
from marram.cloud.eks.nodegroups import NodegroupStatus
from marram.cloud.eks.nodes import Node
from marram.cloud.eks.updates import Update
from marram.cloud.installation import Host
from tests.support.cloud import refused

ROOM_FOR_ONE_NODE_MIB = 512 + 1024


@pytest.fixture(autouse=True)
def cluster(site):
    site.active_cluster()


def update(site, **request):
    answer = site.eks.update_nodegroup_config(
        clusterName="demo", nodegroupName="workers", **request
    )
    return answer["update"]


def resize(site, size):
    return update(site, scalingConfig={"desiredSize": size})


def outcome(site, update):
    def ended():
        request = {"name": "demo", "nodegroupName": "workers", "updateId": update["id"]}
        described = site.eks.describe_update(**request)["update"]
        return described["status"] != "InProgress" and described

    return site.until(ended)


def left_since(site, before):
    """What a cluster notes of its aws-auth ConfigMap is its own, and stays."""
    return {key for key in site.lasting_keys() ^ before if not key.startswith(AuthMap.kind)}


def issues(site):
    return site.until(lambda: site.group()["health"]["issues"])


def test_a_group_launches_tagged_nodes_across_zones_with_its_labels_and_taints(site):
    asked = {
        "labels": {"example.com/tier": "gold"},
        "taints": [{"key": "nvidia.com/gpu", "value": "present", "effect": "NO_SCHEDULE"}],
        "instanceTypes": ["m5.large"],
        "updateConfig": {"maxUnavailablePercentage": 33},
        "tags": {"team": "a"},
    }
    site.active_group("other", size=1)
    group = site.active_group(**asked)
    assert group | asked == group
    assert (group["capacityType"], group["version"]) == ("ON_DEMAND", "1.34")
    assert group["releaseVersion"].startswith("1.34.3-")
    assert group["scalingConfig"] == {"minSize": 0, "maxSize": 5, "desiredSize": 2}

    filters = [
        {"Name": "tag:eks:cluster-name", "Values": ["demo"]},
        {"Name": "tag:eks:nodegroup-name", "Values": ["workers"]},
    ]
    found = site.ec2.describe_instances(Filters=filters)["Reservations"]
    instances = [each for reservation in found for each in reservation["Instances"]]
    assert sorted(each["SubnetId"] for each in instances) == sorted(site.subnets)
    assert {each["InstanceType"] for each in instances} == {"m5.large"}
    assert {each["PrivateDnsName"] for each in instances} < set(site.kube().nodes)

    spec = json.loads(site.instances()[-1].user_data)["spec"]
    labels, taints = spec["kubelet"]["flags"]
    assert spec["cluster"]["name"] == "demo"
    assert "=example.com/tier=gold,eks.amazonaws.com/nodegroup=workers," in labels
    assert taints == "--register-with-taints=nvidia.com/gpu=present:NoSchedule"


def test_bad_groups_are_refused_at_once_and_change_nothing(site):
    _, elsewhere = site.new_network("10.1")
    taint = {"key": "a", "effect": "NO_EXECUTE"}
    before = site.cloud.records()
    for request, cause in [
        ({"name": "a,b"}, "'a,b'"),
        ({"name": "a" * 64}, "1 to 63"),
        ({"name": "ends-"}, "must end with"),
        ({"nodeRole": site.node_role + "x"}, "does not exist"),
        ({"nodeRole": site.cluster_role}, "does not allow ec2.amazonaws.com"),
        ({"subnets": ["subnet-0dead"]}, "subnet-0dead"),
        ({"subnets": elsewhere}, f"the cluster is in {site.vpc}"),
        ({"size": 6}, "0, 6 and 5"),
        ({"instanceTypes": ["t9.vast"]}, "t9.vast"),
        ({"amiType": "BOTTLEROCKET_x86_64"}, "BOTTLEROCKET_x86_64"),
        ({"amiType": "AL2023_ARM_64_STANDARD"}, "AL2023_ARM_64_STANDARD"),
        ({"version": "1.33"}, "whose nodes have 1.34"),
        ({"labels": {"a": "b,c=d"}}, "b,c=d"),
        ({"labels": {"a --v=9": "b"}}, "a --v=9"),
        ({"labels": {"a": "b\n"}}, "label 'a'"),
        ({"labels": {"/a": "b"}}, "'/a'"),
        ({"labels": {"node-role.kubernetes.io/worker": "yes"}}, "reserved"),
        ({"labels": {"eks.amazonaws.com/nodegroup": "other"}}, "reserved"),
        ({"taints": [{"key": "a"}]}, "needs an effect"),
        ({"taints": [taint | {"value": "b:c"}]}, "b:c"),
        ({"taints": [taint, taint]}, "2 times"),
        ({"updateConfig": {"maxUnavailable": 1, "maxUnavailablePercentage": 1}}, "not both"),
        ({"diskSize": 0}, "not 0"),
        ({"remoteAccess": {"ec2SshKey": "absent"}}, "absent"),
        ({"nodeRepairConfig": {"maxParallelNodesRepairedCount": 2}}, "maxParallel"),
    ]:
        with refused("InvalidParameterException", cause, 400):
            site.create_group(**request)
    with refused("ResourceNotFoundException", "absent", 404):
        site.create_group(clusterName="absent")
    assert site.cloud.records() == before


def test_a_group_blocks_its_name_its_cluster_and_its_role(site):
    site.active_group(size=0)
    with refused("ResourceInUseException", "workers", 409):
        site.create_group()
    with refused("ResourceInUseException", "workers", 409):
        site.eks.delete_cluster(name="demo")
    with refused("DeleteConflict"):
        site.iam.delete_role(RoleName="node")


def test_an_update_is_in_progress_until_its_nodes_are_ready(site):
    site.active_group(size=1)
    site.host.nodes_join = False
    growth = resize(site, 2)
    assert growth["params"] == [{"type": "DesiredSize", "value": "2"}]
    newcomer = site.until(lambda: site.instances()[1:])[0]
    site.register(newcomer, ready=False)
    site.until(lambda: site.record(Node, instance_id=newcomer.id))
    assert site.group()["status"] == "UPDATING"
    site.register(newcomer)
    assert outcome(site, growth)["status"] == "Successful"
    assert site.group()["status"] == "ACTIVE"
    assert site.eks.list_updates(name="demo", nodegroupName="workers")["updateIds"] == [
        growth["id"]
    ]
    with refused("ResourceNotFoundException", growth["id"]):
        site.eks.describe_update(name="demo", updateId=growth["id"])


def test_scaling_to_zero_removes_the_nodes(site):
    site.active_group()
    assert outcome(site, resize(site, 0))["status"] == "Successful"
    assert (site.instances(), site.kube().nodes) == ([], {})


def test_update_config_and_bad_updates(site):
    site.active_group(size=0)
    assert outcome(site, update(site, updateConfig={"maxUnavailable": 3}))["status"] == "Successful"
    assert site.group()["updateConfig"] == {"maxUnavailable": 3}
    with refused("InvalidParameterException", "0, 9 and 5"):
        resize(site, 9)
    with refused("InvalidParameterException", "nothing to update"):
        update(site)
    with refused("InvalidParameterException", "b,c"):
        update(site, labels={"addOrUpdateLabels": {"a": "b,c"}})


def test_a_later_instance_type_is_used_when_the_first_does_not_fit(site):
    site.change(Host, memory_mib=ROOM_FOR_ONE_NODE_MIB)
    site.active_group(size=1, instanceTypes=["m5.xlarge", "t3.medium"])
    assert [each.instance_type for each in site.instances()] == ["t3.medium"]


def test_an_update_that_cannot_be_met_fails_and_leaves_the_group_degraded(site):
    site.change(Host, memory_mib=ROOM_FOR_ONE_NODE_MIB)
    site.active_group(size=1)
    growth = resize(site, 2)
    issues(site)
    site.pass_deadlines(Update)
    failed = outcome(site, growth)
    assert failed["status"] == "Failed"
    assert "No host has room" in failed["errors"][0]["errorMessage"]
    assert site.group()["status"] == "DEGRADED"
    site.change(Host, memory_mib=8192)
    site.group_when("ACTIVE")


def test_a_full_subnet_is_reported(site):
    small = site.new_subnet(site.vpc, "10.0.9.0/28", "a")
    site.create_group(subnets=[small], scalingConfig={"maxSize": 12, "desiredSize": 12})
    assert [each["code"] for each in issues(site)] == ["InsufficientFreeAddresses"]


def test_a_machine_that_cannot_start_is_reported(site):
    site.host.machine_problem = "There is no space left."
    site.create_group(size=1)
    assert "There is no space left." in issues(site)[0]["message"]


def test_a_node_that_the_host_knows_is_down_is_not_counted(site):
    site.active_group(size=1)
    site.change(Machine, state="starting")
    site.until(lambda: site.record(NodegroupStatus).deadline)
    site.pass_deadlines(NodegroupStatus)
    assert "still pending" in site.group_when("DEGRADED")["health"]["issues"][0]["message"]
    site.change(Machine, state="running")
    site.group_when("ACTIVE")


def test_deleting_groups_leaves_nothing_but_nodes_that_are_not_ours(site):
    kube = site.kube()
    site.cloud.read(lambda _: kube.put_node("virtual", "kwok://virtual"))
    before = site.lasting_keys()
    site.active_group()
    site.active_group("other", size=1)
    site.delete_group()
    assert len(kube.nodes) == 2
    assert site.record(AccessEntry, principal_arn=site.node_role)
    site.delete_group("other")
    assert list(kube.nodes) == ["virtual"]
    site.until(lambda: not left_since(site, before))


def test_a_group_can_be_deleted_during_an_outage_and_its_nodes_go_afterwards(site):
    site.active_group()
    kube = site.kube()
    kube.outage = "connection refused"
    site.delete_group()
    assert len(kube.nodes) == 2
    kube.outage = None
    site.until(lambda: not kube.nodes)
