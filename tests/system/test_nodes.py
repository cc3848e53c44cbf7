"""What launch templates, disks, keys, labels and taints do to real machines."""

import base64
from pathlib import Path

from marram.kube.objects import manifest
from tests.support.clusters import BUSYBOX, is_ready, name_of, public_network, tool_pod
from tests.support.installation import run, until
from tests.support.machines import Machine

GIB = 1 << 30
USER_DATA = b"""MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="//"

--//
Content-Type: text/x-shellscript

#!/bin/sh
echo ran >>/root/runs
--//
Content-Type: application/node.eks.aws

apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  kubelet:
    config: {maxPods: 17}
    flags: ["--node-labels=own=yes", "--register-with-taints=own=yes:NoSchedule"]
--//--
"""


def root_volume(gib):
    return [{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": gib}}]


def has_loop_device(id):
    files = Path("/sys/block").glob("loop*/loop/backing_file")
    return id in run("cat", "/dev/null", *files, check=False).stdout


def test_a_key_opens_ssh_and_a_volume_bounds_the_disk(marram, ec2):
    network = public_network(ec2, "10.9")
    key = ec2.create_key_pair(KeyName="operator")["KeyMaterial"]
    server = Machine(marram, network, KeyName="operator", BlockDeviceMappings=root_volume(1))
    client = Machine(marram, network)
    server.allow(FromPort=22, ToPort=22, UserIdGroupPairs=[{"GroupId": client.group}])
    client.sh("umask 077; cat >/root/key", input=key)
    ssh = f"ssh -o BatchMode=yes -o StrictHostKeyChecking=accept-new ec2-user@{server.address}"
    assert until(lambda: client.sh(f"{ssh} -i /root/key 'whoami; sudo whoami'"), 15).split() == [
        "ec2-user",
        "root",
    ]
    assert "Permission denied" in client.sh(f"{ssh} true", check=False).stderr
    assert client.sh("pgrep sshd || find /etc/ssh -name '*_key'") == ""
    assert "Authentication" in client.sh("curl -sS https://sts.us-east-1.amazonaws.com")

    server.sh("fallocate -l 600M /root/first")
    assert "No space left" in server.sh("fallocate -l 600M /root/more", check=False).stderr
    server.sh("rm /root/more")
    ec2.reboot_instances(InstanceIds=[server.id])
    until(lambda: server.console().count("marram: ready") == 2)
    assert until(lambda: client.sh(f"{ssh} -i /root/key sudo ls /root")) == "first\n"

    assert has_loop_device(server.id)
    ec2.stop_instances(InstanceIds=[server.id])
    until(lambda: not has_loop_device(server.id))
    ec2.terminate_instances(InstanceIds=[server.id, client.id])
    until(lambda: not has_loop_device(client.id))
    server.wait("terminated")
    client.wait("terminated")
    ec2.delete_key_pair(KeyName="operator")


def test_a_group_follows_its_template_and_its_updates(marram, ec2, cluster):
    data = {
        "UserData": base64.b64encode(USER_DATA).decode(),
        "BlockDeviceMappings": root_volume(3),
    }
    made = ec2.create_launch_template(LaunchTemplateName="shaped", LaunchTemplateData=data)
    id = made["LaunchTemplate"]["LaunchTemplateId"]
    names = {"clusterName": cluster.name, "nodegroupName": "shaped"}

    def await_success(answer):
        asked = {"name": cluster.name, "nodegroupName": "shaped"}
        asked["updateId"] = answer["update"]["id"]
        until(lambda: cluster.eks.describe_update(**asked)["update"]["status"] == "Successful")

    def marks():
        (node,) = cluster.nodes("shaped")
        labels = {k: v for k, v in node["metadata"]["labels"].items() if "/" not in k}
        return labels, {t["key"] for t in node["spec"]["taints"] if "/" not in t["key"]}

    options = f"--launch-template id={id} --labels old=1 --taints key=old,effect=NO_SCHEDULE"
    cluster.add_group("shaped", 1, *options.split())
    (node,), (instance,) = cluster.nodes("shaped"), cluster.instances("shaped")
    machine, capacity = instance["InstanceId"], node["status"]["capacity"]
    assert marks() == ({"old": "1", "own": "yes"}, {"old", "own"})
    assert node["metadata"]["labels"]["eks.amazonaws.com/sourceLaunchTemplateId"] == id
    assert capacity["pods"] == "17"
    assert 2.8 * GIB < int(capacity["ephemeral-storage"].removesuffix("Ki")) * 1024 < 3 * GIB

    await_success(
        cluster.eks.update_nodegroup_config(
            **names,
            labels={"addOrUpdateLabels": {"new": "2"}, "removeLabels": ["old"]},
            taints={
                "addOrUpdateTaints": [{"key": "new", "effect": "NO_SCHEDULE"}],
                "removeTaints": [{"key": "old", "effect": "NO_SCHEDULE"}],
            },
        )
    )
    changed = {"new": "2", "own": "yes"}, {"new", "own"}
    assert marks() == changed

    def kubelet_starts():
        return cluster.get("events", f"--field-selector={started}")["items"]

    started = f"involvedObject.name={name_of(node)},reason=NodeAllocatableEnforced"
    until(kubelet_starts)
    ec2.reboot_instances(InstanceIds=[machine])
    until(lambda: len(kubelet_starts()) == 2)
    assert marks() == changed
    assert marram.in_machine(machine, "cat /root/runs") == "ran\n"
    until(lambda: "pinned" in marram.in_machine(machine, f"ctr -n k8s.io i ls name=={BUSYBOX}"))

    larger = {"BlockDeviceMappings": root_volume(4)}
    ec2.create_launch_template_version(
        LaunchTemplateId=id, SourceVersion="1", LaunchTemplateData=larger
    )
    guarded = tool_pod("guarded", "sleep", "1000")
    guarded["spec"]["nodeName"] = name_of(node)
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    cluster.apply(guarded, manifest("policy/v1", "PodDisruptionBudget", "guarded", spec=budget))
    until(lambda: is_ready(cluster.get("pod", "guarded")))
    replacing = cluster.eks.update_nodegroup_version(
        **names, launchTemplate={"id": id, "version": "2"}
    )
    until(lambda: "disruption budget" in marram.marram("status"))
    assert cluster.get("node", name_of(node))["spec"]["unschedulable"]
    assert len(cluster.instances("shaped")) == 2
    cluster.kubectl("delete", "poddisruptionbudget", "guarded")
    await_success(replacing)
    assert not cluster.get("pods", "--selector=app=guarded")["items"]
    (successor,) = cluster.nodes("shaped")
    assert successor["metadata"]["labels"]["eks.amazonaws.com/sourceLaunchTemplateVersion"] == "2"
    assert marks() == changed

    cluster.delete_group("shaped")
    ec2.delete_launch_template(LaunchTemplateId=id)
