import base64

import pytest

from marram.cloud.eks.nodes import Node
from marram.cloud.eks.updates import Update
from marram.guest.user_data import parse
from marram.kube.objects import KubeError
from tests.api.eks.test_nodegroups import left_since, outcome, resize, update
from tests.support.cloud import refused
from tests.support.ec2 import IMAGE, instances, make_group, tagged

MIME = b"""MIME-Version: 1.0
Content-Type: multipart/mixed; boundary="//"

--//
Content-Type: text/x-shellscript

#!/bin/sh
--//
Content-Type: application/node.eks.aws

spec: {kubelet: {config: {maxPods: 9}}}
--//--
"""
TAINT = {"key": "a", "value": "b", "effect": "NO_SCHEDULE"}


@pytest.fixture(autouse=True)
def cluster(site):
    return site.active_cluster()


def template(site, name="nodes", user_data=b"", **data):
    data["UserData"] = base64.b64encode(user_data).decode()
    made = site.ec2.create_launch_template(LaunchTemplateName=name, LaunchTemplateData=data)
    return made["LaunchTemplate"]["LaunchTemplateId"]


def flags_of(instance):
    return " ".join(parse(instance.user_data).kubelet_flags)


def test_a_group_launches_what_its_template_says_and_outlives_it(site):
    own = make_group(site.ec2, site.vpc)
    id = template(
        site,
        user_data=MIME,
        InstanceType="t3.small",
        SecurityGroupIds=[own],
        MetadataOptions={"HttpPutResponseHopLimit": 3},
        BlockDeviceMappings=[{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 7}}],
        TagSpecifications=tagged("instance", Name="n") + tagged("network-interface", Name="e"),
    )
    asked = {"taints": [TAINT], "updateConfig": {"maxUnavailablePercentage": 33}}
    group = site.active_group(size=0, launchTemplate={"name": "nodes"}, **asked)
    assert group | asked == group
    assert group["launchTemplate"] == {"id": id, "name": "nodes", "version": "1"}
    assert (group["capacityType"], group["releaseVersion"][:5]) == ("ON_DEMAND", "1.34.")
    assert not {"diskSize", "instanceTypes"} & group.keys()

    site.ec2.delete_launch_template(LaunchTemplateId=id)
    outcome(site, resize(site, 1))
    (instance,), (shown,) = site.instances(), instances(site.ec2)
    assert (instance.instance_type, instance.root_volume.size_gib) == ("t3.small", 7)
    assert (instance.metadata.hop_limit, instance.tags["Name"]) == (3, "n")
    assert [each["GroupId"] for each in shown["SecurityGroups"]] == [own]
    assert site.cloud.records()[f"network-interface/{instance.interface_id}"].tags == {"Name": "e"}
    data = parse(instance.user_data)
    assert (data.cluster, data.kubelet_config, data.problems) == ("demo", {"maxPods": 9}, [])
    assert data.scripts == [b"#!/bin/sh"]
    assert f"eks.amazonaws.com/sourceLaunchTemplateId={id}," in flags_of(instance)

    copy = {"LaunchTemplateId": instance.tags["aws:ec2launchtemplate:id"]}
    (version,) = site.ec2.describe_launch_template_versions(**copy)["LaunchTemplateVersions"]
    assert version["LaunchTemplateData"]["InstanceType"] == "t3.small"
    with refused("OperationNotPermitted", "nodegroup"):
        site.ec2.delete_launch_template(**copy)


def test_with_a_custom_image_the_users_own_data_names_the_cluster(site):
    own = b"apiVersion: node.eks.aws/v1alpha1\nspec: {cluster: {name: chosen}}"
    group = site.active_group(
        size=1, launchTemplate={"id": template(site, user_data=own, ImageId=IMAGE)}
    )
    assert (group["amiType"], group["releaseVersion"]) == ("CUSTOM", IMAGE)
    assert parse(site.instances()[0].user_data).cluster == "chosen"


def test_bad_launches_are_refused_and_change_nothing(site):
    for name, data in {
        "typed": {"InstanceType": "t3.small"},
        "custom": {"ImageId": IMAGE},
        "script": {"user_data": b"#!/bin/sh"},
        "profile": {"IamInstanceProfile": {"Name": "mine"}},
        "subnet": {"NetworkInterfaces": [{"SubnetId": site.subnets[0]}]},
        "grouped": {"SecurityGroupIds": ["sg-0dead"]},
    }.items():
        template(site, name, **data)
    before = site.cloud.records()
    for name, more, cause in [
        ("absent", {}, "absent"),
        ("typed", {"instanceTypes": ["m5.large"]}, "may not have instanceTypes"),
        ("typed", {"diskSize": 30}, "diskSize"),
        ("typed", {"remoteAccess": {"ec2SshKey": "mine"}}, "remoteAccess"),
        ("typed", {"amiType": "CUSTOM"}, "has an ImageId"),
        ("typed", {"launchTemplate": {"name": "typed", "version": "2"}}, "no version 2"),
        ("typed", {"launchTemplate": {"name": "typed", "id": "lt-0"}}, "not both"),
        ("custom", {"amiType": "AL2_x86_64"}, "must be CUSTOM"),
        ("custom", {"version": "1.34"}, "give no version"),
        ("script", {}, "MIME"),
        ("profile", {}, "IamInstanceProfile"),
        ("subnet", {}, "SubnetId"),
        ("grouped", {}, "sg-0dead"),
    ]:
        with refused("InvalidParameterException", cause):
            site.create_group(**{"launchTemplate": {"name": name}} | more)
    assert site.cloud.records() == before


def test_remote_access_opens_port_22_and_goes_with_the_group(site, cluster):
    site.ec2.create_key_pair(KeyName="mine", KeyType="ed25519")
    bastions = make_group(site.ec2, site.vpc)
    before = site.lasting_keys()
    asked = {"ec2SshKey": "mine", "sourceSecurityGroups": [bastions]}
    group = site.active_group(size=1, remoteAccess=asked, diskSize=30)
    assert (group["remoteAccess"], group["diskSize"]) == (asked, 30)
    for_ssh = group["resources"]["remoteAccessSecurityGroup"]
    (described,) = site.ec2.describe_security_groups(GroupIds=[for_ssh])["SecurityGroups"]
    (rule,) = described["IpPermissions"]
    assert (rule["FromPort"], rule["UserIdGroupPairs"][0]["GroupId"]) == (22, bastions)
    (instance,) = instances(site.ec2)
    shared = cluster["resourcesVpcConfig"]["clusterSecurityGroupId"]
    assert {each["GroupId"] for each in instance["SecurityGroups"]} == {shared, for_ssh}
    assert instance["KeyName"] == "mine"

    naming = [{"IpProtocol": "-1", "UserIdGroupPairs": [{"GroupId": for_ssh}]}]
    site.ec2.authorize_security_group_ingress(GroupId=bastions, IpPermissions=naming)
    deleting = site.eks.delete_nodegroup(clusterName="demo", nodegroupName="workers")["nodegroup"]
    (issue,) = deleting["health"]["issues"]
    assert issue["code"] == "Ec2SecurityGroupDeletionFailure"
    assert bastions in issue["message"]
    site.ec2.revoke_security_group_ingress(GroupId=bastions, IpPermissions=naming)
    site.until(lambda: not left_since(site, before))


def test_labels_and_taints_reach_running_late_and_future_nodes(site, monkeypatch):
    site.active_group(size=1, labels={"old": "1", "kept": "1"}, taints=[TAINT])
    site.host.nodes_join = False
    resize(site, 2)
    late = site.until(lambda: site.instances()[1:])[0]
    kube, patches = site.kube(), {}
    theirs = {"key": "theirs", "effect": "NoExecute"}
    list_nodes = kube.get

    async def get(path):
        listing = await list_nodes("/api/v1/nodes")
        taints = [theirs, TAINT | {"effect": "NoSchedule"}]
        return listing | {"spec": {"taints": taints}}

    async def patch(path, changes):
        patches[path.rpartition("/")[2]] = changes["metadata"]["labels"], changes["spec"]["taints"]

    monkeypatch.setattr(kube, "get", get)
    monkeypatch.setattr(kube, "patch", patch, raising=False)
    change = update(
        site,
        labels={"addOrUpdateLabels": {"new": "2"}, "removeLabels": ["old"]},
        taints={"removeTaints": [TAINT]},
    )
    assert outcome(site, change)["status"] == "Successful"
    expected = {"old": None, "kept": "1", "new": "2"}, [theirs]
    assert list(patches.values()) == [expected]
    assert site.group()["labels"] == {"kept": "1", "new": "2"}

    site.register(late)
    assert site.until(lambda: patches.get(late.hostname)) == expected
    site.host.nodes_join = True
    assert outcome(site, resize(site, 3))["status"] == "Successful"
    assert "=kept=1,new=2," in flags_of(site.instances()[2])
    assert "taints" not in flags_of(site.instances()[2])
    assert len(patches) == 2


def test_a_new_version_replaces_each_node_once_its_successor_is_ready(site):
    named = {"id": template(site)}
    site.active_group(launchTemplate=named)
    old = site.instances()
    site.ec2.create_launch_template_version(
        LaunchTemplateId=named["id"],
        LaunchTemplateData={"MetadataOptions": {"HttpPutResponseHopLimit": 5}},
    )
    site.host.nodes_join = False
    change = site.eks.update_nodegroup_version(
        clusterName="demo",
        nodegroupName="workers",
        launchTemplate=named | {"version": "2"},
        force=True,
    )["update"]
    (successor,) = site.until(lambda: site.instances()[2:])
    site.register(successor, ready=False)
    site.until(lambda: site.record(Node, instance_id=successor.id))
    assert site.instances() == [*old, successor]
    site.host.nodes_join = True
    site.register(successor)
    assert outcome(site, change)["status"] == "Successful"
    assert [each.metadata.hop_limit for each in site.instances()] == [5, 5]
    assert site.group()["launchTemplate"]["version"] == "2"


def test_a_drain_that_cannot_end_fails_the_update_until_it_is_forced(site, monkeypatch):
    named = {"id": template(site)}
    site.active_group(size=1, launchTemplate=named)
    (old,) = site.instances()
    site.ec2.create_launch_template_version(
        LaunchTemplateId=named["id"], LaunchTemplateData={"EbsOptimized": True}
    )

    async def refuse(path, changes):
        raise KubeError("A webhook denied it.", 403)

    def replace(**more):
        request = {"clusterName": "demo", "nodegroupName": "workers"}
        request["launchTemplate"] = named | {"version": "$Latest"}
        return site.eks.update_nodegroup_version(**request, **more)["update"]

    monkeypatch.setattr(site.kube(), "patch", refuse, raising=False)
    change = replace()
    site.until(lambda: site.record(Node, instance_id=old.id).drain_obstacle)
    with refused("ResourceInUseException", "UPDATING"):
        replace(force=True)
    site.pass_deadlines(Update)
    (error,) = outcome(site, change)["errors"]
    assert (error["errorCode"], error["resourceIds"]) == ("PodEvictionFailure", [old.id])
    assert old in site.instances()
    assert outcome(site, replace(force=True))["status"] == "Successful"
    assert [each.ebs_optimized for each in site.instances()] == [True]
