"""Auto Scaling groups that no node group made."""

import pytest

from marram.cloud.eks.nodes import Node
from marram.cloud.eks.records import Cluster
from marram.cloud.eks.stopped_parts import stop_cluster
from marram.cloud.eks.stopping import ClusterStop
from marram.images.releases import DEFAULT_MINOR, RELEASES
from tests.support.cloud import refused

NAMED = {"AutoScalingGroupName": "own"}


@pytest.fixture
def asked(site):
    data = {"ImageId": RELEASES[DEFAULT_MINOR].image_id, "InstanceType": "t3.small"}
    site.ec2.create_launch_template(LaunchTemplateName="own", LaunchTemplateData=data)
    return NAMED | {
        "LaunchTemplate": {"LaunchTemplateName": "own", "Version": "1"},
        "MinSize": 2,
        "MaxSize": 3,
        "VPCZoneIdentifier": ",".join(site.subnets),
        "Tags": [{"Key": "kubernetes.io/cluster/demo", "Value": "owned"}],
    }


def groups(site):
    return site.scaling.describe_auto_scaling_groups()["AutoScalingGroups"]


def test_a_group_keeps_its_size_outlives_its_template_and_goes_with_its_nodes(site, asked):
    site.active_cluster()
    site.scaling.create_auto_scaling_group(**asked)
    site.until(lambda: len(site.kube().nodes) == 2)
    first, second = site.instances()
    assert {first.zone, second.zone} == {"us-east-1a", "us-east-1b"}
    assert first.instance_type == "t3.small"

    site.ec2.delete_launch_template(LaunchTemplateName="own")
    assert groups(site)[0]["LaunchTemplate"]["LaunchTemplateName"] == "own"
    site.ec2.terminate_instances(InstanceIds=[first.id])
    site.until(lambda: len({each.id for each in site.instances()} - {first.id}) == 2)
    site.scaling.update_auto_scaling_group(**NAMED, MinSize=1, DesiredCapacity=1)
    site.until(lambda: len(site.instances()) == len(site.kube().nodes) == 1)

    with refused("ResourceInUse", "ForceDelete"):
        site.scaling.delete_auto_scaling_group(**NAMED)
    site.scaling.delete_auto_scaling_group(**NAMED, ForceDelete=True)
    site.until(lambda: not groups(site))
    assert (site.instances(), site.kube().nodes) == ([], {})


def test_nodes_that_stop_with_their_cluster_are_not_replaced(site, asked):
    site.active_cluster()
    site.scaling.create_auto_scaling_group(**asked)
    site.until(lambda: len(site.cloud.read(lambda tx: tx.all(Node))) == 2)
    ids = {each.id for each in site.instances()}
    site.cloud.transact(lambda tx: stop_cluster(tx, tx.find(Cluster, name="demo")))
    site.until(lambda: site.record(ClusterStop).phase == "stopped")
    assert {each.id: each.desired for each in site.instances()} == dict.fromkeys(ids, "stopped")


def test_a_bad_request_makes_nothing(site, asked):
    for change, cause in [
        ({"LaunchTemplate": {"LaunchTemplateName": "own", "Version": "$Latest"}}, "number"),
        ({"LaunchTemplate": {"LaunchTemplateName": "other", "Version": "1"}}, "other"),
        ({"VPCZoneIdentifier": ","}, "1 to 16 subnets"),
        ({"VPCZoneIdentifier": f"{site.subnets[0]},{site.new_network('10.1')[1][0]}"}, "one VPC"),
        ({"DesiredCapacity": 4}, "2, 4 and 3"),
        ({"TargetGroupARNs": ["arn:nothing"]}, "does not exist"),
    ]:
        with refused("ValidationError", cause):
            site.scaling.create_auto_scaling_group(**asked | change)
    assert groups(site) == []
    site.scaling.create_auto_scaling_group(**asked)
    with refused("AlreadyExists", "own"):
        site.scaling.create_auto_scaling_group(**asked)


def test_a_group_that_could_never_launch_is_refused(site, asked):
    named = {"LaunchTemplateName": "own"}
    on_lxc = [{"Key": "marram:driver", "Value": "lxc"}]
    for data, cause in [
        ({"InstanceType": "t3.huge"}, "'t3.huge' is not offered"),
        ({"KeyName": "lost"}, "key pair 'lost' does not exist"),
        ({"TagSpecifications": [{"ResourceType": "instance", "Tags": on_lxc}]}, "not 'lxc'"),
    ]:
        made = site.ec2.create_launch_template_version(
            **named, SourceVersion="1", LaunchTemplateData=data
        )
        template = named | {"Version": str(made["LaunchTemplateVersion"]["VersionNumber"])}
        with refused("ValidationError", cause):
            site.scaling.create_auto_scaling_group(**asked | {"LaunchTemplate": template})
    with refused("ValidationError", "not 'lxc'"):
        site.scaling.create_auto_scaling_group(**asked | {"Tags": on_lxc})
    assert groups(site) == []
    kept_back = [on_lxc[0] | {"PropagateAtLaunch": False}]
    site.scaling.create_auto_scaling_group(**asked | {"Tags": kept_back})
    site.until(lambda: len(site.instances()) == 2)


def test_the_caller_must_be_allowed_the_launch(site, asked):
    role = site.new_role("scaler", statements=[{"Action": "autoscaling:*", "Resource": "*"}])
    scaling = site.cloud.client("autoscaling", credentials=site.assume(role))
    with refused("AccessDenied", "ec2:RunInstances"):
        scaling.create_auto_scaling_group(**asked)
