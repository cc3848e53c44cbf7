"""The Auto Scaling API, called as Cluster Autoscaler and Terraform call it."""

import pytest

from marram.cloud.autoscaling.records import Activity
from marram.cloud.eks.records import Cluster
from marram.cloud.eks.stopped_parts import stop_cluster
from marram.cloud.eks.updates import Update
from marram.cloud.installation import Host
from tests.api.eks.test_nodegroups import ROOM_FOR_ONE_NODE_MIB, issues, outcome, resize
from tests.support.cloud import refused

DISCOVERY = [
    {"Name": "tag-key", "Values": ["k8s.io/cluster-autoscaler/enabled"]},
    {"Name": "tag:k8s.io/cluster-autoscaler/demo", "Values": ["owned"]},
]


@pytest.fixture
def named(site):
    site.active_cluster()
    site.active_group(size=0, instanceTypes=["t3.medium", "t3.large"])
    return {"AutoScalingGroupName": site.scaling_name()}


def described(site):
    found = site.scaling.describe_auto_scaling_groups(Filters=DISCOVERY, MaxRecords=100)
    return found["AutoScalingGroups"][0]


def states(site):
    return [each["LifecycleState"] for each in described(site)["Instances"]]


def grow(site, named, size):
    site.scaling.set_desired_capacity(**named, DesiredCapacity=size, HonorCooldown=False)
    site.until(lambda: states(site) == ["InService"] * size and len(site.kube().nodes) == size)
    return site.instances()


def test_cluster_autoscaler_can_scale_a_group_from_zero_and_back(site, named):
    group = described(site)
    tags = {each["Key"]: each["Value"] for each in group["Tags"]}
    assert (tags["eks:cluster-name"], tags["eks:nodegroup-name"]) == ("demo", "workers")
    assert (group["MinSize"], group["MaxSize"], group["DesiredCapacity"]) == (0, 5, 0)
    assert group["AvailabilityZones"] == ["us-east-1a", "us-east-1b"]
    launch = group["MixedInstancesPolicy"]["LaunchTemplate"]
    assert [each["InstanceType"] for each in launch["Overrides"]] == ["t3.medium", "t3.large"]
    template = launch["LaunchTemplateSpecification"]
    (version,) = site.ec2.describe_launch_template_versions(
        LaunchTemplateName=template["LaunchTemplateName"], Versions=[template["Version"]]
    )["LaunchTemplateVersions"]
    assert version["LaunchTemplateData"]["InstanceType"] == "t3.medium"

    oldest, *others = grow(site, named, 3)
    assert site.group()["scalingConfig"]["desiredSize"] == 3
    kube = site.kube()
    kube.put_pod("guarded", oldest.hostname)
    kube.guarded.add("guarded")
    terminate = site.scaling.terminate_instance_in_auto_scaling_group
    first, retry = (
        terminate(InstanceId=oldest.id, ShouldDecrementDesiredCapacity=True)["Activity"]
        for _ in "12"
    )
    assert (first["StatusCode"], retry["ActivityId"]) == ("InProgress", first["ActivityId"])
    assert states(site) == ["Terminating:Wait", "InService", "InService"]
    (one,) = site.scaling.describe_auto_scaling_instances(InstanceIds=[oldest.id])[
        "AutoScalingInstances"
    ]
    assert one | named | {"HealthStatus": "HEALTHY"} == one
    kube.guarded.clear()
    ids = [each.id for each in others]
    answer = terminate(**named, InstanceIds=ids, ShouldDecrementDesiredCapacity=True)
    assert len(answer["Activities"]) == 2
    site.until(lambda: [each["StatusCode"] for each in site.activities()] == ["Successful"] * 6)
    assert (described(site)["DesiredCapacity"], states(site)) == (0, [])

    pages = site.scaling.get_paginator("describe_scaling_activities")
    paged = pages.paginate(PaginationConfig={"PageSize": 4}).build_full_result()["Activities"]
    assert [each["Description"][0] for each in paged] == list("TTTLLL")


def test_a_launch_that_has_succeeded_is_not_cancelled_by_a_prompt_termination(site, named):
    (instance,) = grow(site, named, 1)
    site.stop_controllers()
    site.change(Activity, status="InProgress", ended=None)
    site.scaling.terminate_instance_in_auto_scaling_group(
        InstanceId=instance.id, ShouldDecrementDesiredCapacity=True
    )
    assert [each["StatusCode"] for each in site.activities()] == ["InProgress", "Successful"]


def test_each_request_that_finds_no_capacity_gets_a_failed_activity(site, named):
    site.change(Host, memory_mib=ROOM_FOR_ONE_NODE_MIB)
    failures = {"Filters": [{"Name": "Status", "Values": ["Failed"]}], **named}
    for count, size in enumerate((2, 3)):
        site.scaling.set_desired_capacity(**named, DesiredCapacity=size)
        site.until(
            lambda n=count: site.scaling.describe_scaling_activities(**failures)["Activities"][n:]
        )
    newest, *older = site.activities()
    assert "InsufficientInstanceCapacity" in newest["StatusMessage"]
    assert len(older) == 2


def test_tags_show_everywhere_and_reach_new_instances_if_they_propagate(site, named):
    of_group = {"ResourceId": site.scaling_name(), "ResourceType": "auto-scaling-group"}
    hint = of_group | {"Key": "k8s.io/cluster-autoscaler/node-template/label/a", "Value": ""}
    team = of_group | {"Key": "team", "Value": "a", "PropagateAtLaunch": True}
    hint["PropagateAtLaunch"] = False
    site.scaling.create_or_update_tags(Tags=[hint, team])
    filters = [
        {"Name": "auto-scaling-group", "Values": [of_group["ResourceId"]]},
        {"Name": "key", "Values": [hint["Key"]]},
    ]
    assert site.scaling.describe_tags(Filters=filters)["Tags"] == [hint]
    assert team in described(site)["Tags"]
    (instance,) = grow(site, named, 1)
    assert instance.tags.keys() & {"team", hint["Key"]} == {"team"}
    site.scaling.delete_tags(Tags=[hint])
    assert site.scaling.describe_tags(Filters=filters)["Tags"] == []
    with refused("ValidationError", "reserved"):
        site.scaling.create_or_update_tags(Tags=[team | {"Key": "aws:a"}])
    with refused("LimitExceeded", "50"):
        site.scaling.create_or_update_tags(Tags=[team | {"Key": str(n)} for n in range(50)])


def test_bounds_move_the_size_and_a_suspended_launch_waits(site, named):
    site.scaling.suspend_processes(**named, ScalingProcesses=["Launch"])
    site.scaling.update_auto_scaling_group(**named, MinSize=1, MaxSize=2)
    assert site.group()["scalingConfig"] == {"minSize": 1, "maxSize": 2, "desiredSize": 1}
    assert [each["ProcessName"] for each in described(site)["SuspendedProcesses"]] == ["Launch"]
    assert site.instances() == []
    site.scaling.resume_processes(**named)
    (instance,) = site.until(site.instances)
    terminate = site.scaling.terminate_instance_in_auto_scaling_group
    with refused("ValidationError", "below its MinSize of 1"):
        terminate(InstanceId=instance.id, ShouldDecrementDesiredCapacity=True)
    terminate(InstanceId=instance.id, ShouldDecrementDesiredCapacity=False)
    site.until(lambda: [each.id != instance.id for each in site.instances()] == [True])


@pytest.mark.parametrize(("process", "size"), [("Launch", 2), ("Terminate", 0)])
def test_a_suspended_process_is_named_as_the_cause_of_a_stalled_update(site, named, process, size):
    outcome(site, resize(site, 1))
    site.scaling.suspend_processes(**named, ScalingProcesses=[process])
    assert site.group()["health"]["issues"] == []
    stalled = resize(site, size)
    (issue,) = issues(site)
    assert issue["code"] == "AutoScalingGroupInvalidConfiguration"
    assert f"its process {process} is suspended" in issue["message"]
    site.pass_deadlines(Update)
    assert [each["errorMessage"] for each in outcome(site, stalled)["errors"]] == [issue["message"]]
    site.scaling.resume_processes(**named)
    site.until(lambda: len(site.instances()) == size and not site.group()["health"]["issues"])


def test_an_attached_target_group_follows_the_instances(site, named):
    elb = site.cloud.client("elbv2")
    made = elb.create_target_group(Name="web", Protocol="HTTP", Port=30080, VpcId=site.vpc)
    arn = made["TargetGroups"][0]["TargetGroupArn"]

    def targets():
        listed = elb.describe_target_health(TargetGroupArn=arn)["TargetHealthDescriptions"]
        return {each["Target"]["Id"] for each in listed}

    site.scaling.attach_load_balancer_target_groups(**named, TargetGroupARNs=[arn])
    assert described(site)["TargetGroupARNs"] == [arn]
    for size in (2, 1):
        ids = {each.id for each in grow(site, named, size)}
        site.until(lambda ids=ids: targets() == ids)
    site.scaling.detach_load_balancer_target_groups(**named, TargetGroupARNs=[arn])
    assert (targets(), described(site)["TargetGroupARNs"]) == (set(), [])
    with refused("ValidationError", "does not exist"):
        site.scaling.attach_load_balancer_target_groups(**named, TargetGroupARNs=["nonsense"])


def test_bad_requests_are_refused_and_other_regions_see_nothing(site, named):
    scaling, before = site.scaling, described(site)
    with refused("ValidationError", "0, 6 and 5", 400):
        scaling.set_desired_capacity(**named, DesiredCapacity=6)
    with refused("ValidationError", "HonorCooldown"):
        scaling.set_desired_capacity(**named, DesiredCapacity=1, HonorCooldown=True)
    with refused("ValidationError", "MaxInstanceLifetime"):
        scaling.update_auto_scaling_group(**named, MaxInstanceLifetime=86400)
    with refused("ValidationError", "i-0dead"):
        scaling.terminate_instance_in_auto_scaling_group(
            InstanceId="i-0dead", ShouldDecrementDesiredCapacity=True
        )
    with refused("ValidationError", "'colour'"):
        scaling.describe_auto_scaling_groups(Filters=[{"Name": "colour"}])
    with refused("UnsupportedOperation", "DeleteAutoScalingGroup"):
        scaling.delete_auto_scaling_group(**named)
    elsewhere = site.cloud.client("autoscaling", region="eu-west-1")
    assert elsewhere.describe_auto_scaling_groups()["AutoScalingGroups"] == []
    with refused("ValidationError", "not found"):
        elsewhere.set_desired_capacity(**named, DesiredCapacity=1)
    assert described(site) == before


def test_a_stopped_clusters_group_keeps_its_instances_and_can_be_deleted(site, named):
    (instance,) = grow(site, named, 1)
    site.cloud.transact(lambda tx: stop_cluster(tx, tx.find(Cluster)))
    site.until(lambda: site.instances()[0].desired == "stopped")
    with refused("ValidationError", "cluster demo while it is stop"):
        site.scaling.set_desired_capacity(**named, DesiredCapacity=2)
    assert [each.id for each in site.instances()] == [instance.id]
    assert (site.group()["status"], len(site.activities())) == ("ACTIVE", 1)
    site.delete_group()


def test_the_policy_that_cluster_autoscaler_advises_confines_it_by_tag(site, named):
    (instance,) = grow(site, named, 1)

    def client_for(cluster, key):
        owned = {"StringEquals": {f"{key}/k8s.io/cluster-autoscaler/{cluster}": "owned"}}
        resource = "arn:aws:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/eks-workers-*"
        statement = {"Action": "autoscaling:*", "Resource": resource, "Condition": owned}
        role = site.new_role(cluster + key[:3], statements=[statement])
        return site.cloud.client("autoscaling", credentials=site.assume(role))

    going = {"InstanceId": instance.id, "ShouldDecrementDesiredCapacity": True}
    with refused("AccessDenied", described(site)["AutoScalingGroupARN"], 403):
        client_for("other", "aws:ResourceTag").terminate_instance_in_auto_scaling_group(**going)
    client_for("demo", "aws:ResourceTag").terminate_instance_in_auto_scaling_group(**going)
    client_for("demo", "autoscaling:ResourceTag").set_desired_capacity(**named, DesiredCapacity=2)
    assert described(site)["DesiredCapacity"] == 2
