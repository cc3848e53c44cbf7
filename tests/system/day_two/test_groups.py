"""Real nodes under races, crashes and drains. test_nodegroup_stress.py injects further faults."""

import os
import signal

import pytest

from marram.kube.objects import manifest
from tests.support.clusters import is_ready, name_of, tool_pod
from tests.support.installation import is_alive, until
from tests.support.signals import signal_machine

NAME = "stressed"
TAINT = "key=stressed,effect=NO_SCHEDULE"
ROLE = """
token=$(curl -sSf -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' $M/api/token)
get() { curl -sSf -H "X-aws-ec2-metadata-token: $token" $M/meta-data/iam/security-credentials/$1; }
get $(get)
"""


class Group:
    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name
        self.scaling = cluster.marram.client("autoscaling")
        (own,) = cluster.group(name)["resources"]["autoScalingGroups"]
        self.named = {"AutoScalingGroupName": own["name"]}

    def resize(self, size):
        self.cluster.eks.update_nodegroup_config(
            clusterName=self.cluster.name,
            nodegroupName=self.name,
            scalingConfig={"desiredSize": size},
        )

    def ids(self):
        return [each["InstanceId"] for each in self.cluster.instances(self.name)]

    def launches(self):
        activities = self.scaling.describe_scaling_activities(**self.named)["Activities"]
        return sum(each["Description"].startswith("Launching") for each in activities)

    def settles_at(self, size, without=None):
        """Its instances, once exactly they are its Nodes."""

        def settled():
            ids = self.ids()
            assert len(ids) == size
            assert without not in ids
            assert self.cluster.group(self.name)["status"] == "ACTIVE"
            nodes = self.cluster.nodes(self.name)
            assert sorted(n["spec"]["providerID"].rpartition("/")[2] for n in nodes) == sorted(ids)
            return all(map(is_ready, nodes))

        until(settled)
        return self.ids()


@pytest.fixture(scope="module")
def group(cluster):
    """Of one node, to which each test returns it."""
    cluster.add_group(NAME, 1, "--taints", TAINT)
    yield Group(cluster, NAME)
    cluster.delete_group(NAME)


def crash(marram):
    os.kill(pid := marram.status()["pid"], signal.SIGKILL)
    until(lambda: not is_alive(pid))
    marram.marram("up")


def console(ec2, id):
    return ec2.get_console_output(InstanceId=id).get("Output", "")


def test_b1_b2_b3_scaling_ends_at_its_size_through_races_crashes_and_drains(marram, cluster, group):
    before = group.launches()
    group.resize(3)
    group.resize(3)
    until(lambda: len(group.ids()) == 3)
    group.scaling.set_desired_capacity(**group.named, DesiredCapacity=2)
    crash(marram)
    group.settles_at(2)
    assert group.launches() == before + 2

    pods = {name_of(node): tool_pod("held", "sleep", "1000") for node in cluster.nodes(NAME)}
    for number, (node, pod) in enumerate(pods.items()):
        pod["metadata"]["name"], pod["spec"]["nodeName"] = f"held-{number}", node
    budget = {"minAvailable": 2, "selector": {"matchLabels": {"app": "held"}}}
    cluster.apply(*pods.values(), manifest("policy/v1", "PodDisruptionBudget", "held", spec=budget))
    until(lambda: cluster.get("poddisruptionbudget", "held")["status"]["currentHealthy"] == 2)
    group.resize(1)
    (issue,) = until(lambda: cluster.group(NAME)["health"]["issues"])
    assert issue["code"] == "PodEvictionFailure"
    assert "pod default/held-" in issue["message"]
    assert "budget held needs 2" in issue["message"]
    crash(marram)
    assert len(group.ids()) == 2
    cluster.kubectl("delete", "poddisruptionbudget", "held")
    group.settles_at(1)
    assert group.launches() == before + 2
    (left,) = cluster.get("pods", "--selector=app=held")["items"]
    cluster.kubectl("delete", "pod", name_of(left))


def test_b8_a_killed_node_is_replaced_and_its_node_object_goes(marram, group):
    (victim,) = group.ids()
    signal_machine(marram, victim, signal.SIGKILL)
    group.settles_at(1, without=victim)


def test_b9_a_rebooted_node_outlasts_failing_metadata_and_has_its_role(marram, ec2, cluster, group):
    (id,) = group.ids()

    def kubelet_starts():
        (node,) = cluster.nodes(NAME)
        started = f"involvedObject.name={name_of(node)},reason=NodeAllocatableEnforced"
        return len(cluster.get("events", f"--field-selector={started}")["items"])

    starts = until(kubelet_starts)
    ec2.modify_instance_metadata_options(InstanceId=id, HttpEndpoint="disabled")
    ec2.reboot_instances(InstanceIds=[id])
    until(lambda: "error: cannot " in console(ec2, id))
    ec2.modify_instance_metadata_options(InstanceId=id, HttpEndpoint="enabled")
    until(lambda: kubelet_starts() > starts)
    assert group.settles_at(1) == [id]
    assert "AccessKeyId" in marram.in_machine(id, f"M=http://169.254.169.254/latest{ROLE}")


@pytest.mark.slow
def test_b9_a_node_whose_first_metadata_requests_fail_joins_a_group_that_was_empty(ec2, cluster):
    data = {"MetadataOptions": {"HttpEndpoint": "disabled"}}
    ec2.create_launch_template(LaunchTemplateName="deaf", LaunchTemplateData=data)
    cluster.add_group("deaf", 0, "--launch-template", "name=deaf", "--taints", TAINT)
    deaf = Group(cluster, "deaf")
    deaf.scaling.set_desired_capacity(**deaf.named, DesiredCapacity=1)
    (id,) = until(deaf.ids)
    until(lambda: cluster.group("deaf")["health"]["issues"])
    ec2.modify_instance_metadata_options(InstanceId=id, HttpEndpoint="enabled")
    assert deaf.settles_at(1) == [id]
    deaf.scaling.terminate_instance_in_auto_scaling_group(
        InstanceId=id, ShouldDecrementDesiredCapacity=True
    )
    deaf.settles_at(0)
    cluster.delete_group("deaf")
    ec2.delete_launch_template(LaunchTemplateName="deaf")


@pytest.mark.slow
def test_b8_a_node_that_stays_not_ready_is_replaced(marram, cluster, group):
    (silent,) = group.ids()
    signal_machine(marram, silent, signal.SIGSTOP)
    until(lambda: not is_ready(cluster.nodes(NAME)[0]))
    group.settles_at(1, without=silent)
