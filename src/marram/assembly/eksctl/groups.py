"""Starts node groups of both kinds, and waits for their nodes."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import to_builtins

from marram.assembly import TAG, eks
from marram.assembly.clients import tolerating
from marram.assembly.eksctl.config import Group, ManagedGroup, SelfManagedGroup
from marram.assembly.eksctl.launching import group_tags, make_template, node_labels
from marram.assembly.eksctl.parts import Parts, given
from marram.assembly.eksctl.vpc import Network
from marram.assembly.extras import profile_path
from marram.assembly.progress import Progress
from marram.assembly.tags import as_pairs
from marram.assembly.waiting import Description, wait_until_active

_AMI_TYPES = {"AmazonLinux2023": "AL2023_x86_64_STANDARD", "AmazonLinux2": "AL2_x86_64"}
_EFFECTS = {
    "NoSchedule": "NO_SCHEDULE",
    "NoExecute": "NO_EXECUTE",
    "PreferNoSchedule": "PREFER_NO_SCHEDULE",
}
_AUTOSCALER = "k8s.io/cluster-autoscaler"
_LATE_SECONDS = 60


def exists(parts: Parts, group: Group) -> bool:
    if isinstance(group, ManagedGroup):
        return bool(eks.find_group(parts.aws, parts.cluster, group.name))
    return bool(_scaling_group(parts, group))


def start_managed(
    parts: Parts, cluster: Description, network: Network, group: ManagedGroup, role_arn: str
) -> None:
    aws, is_custom = parts.aws, bool(group.image_id)
    if own := group.launch_template:
        id, version = own.id, str(own.version or "$Default")
        found = aws.ec2.describe_launch_template_versions(LaunchTemplateId=id, Versions=[version])
        is_custom = "ImageId" in found["LaunchTemplateVersions"][0]["LaunchTemplateData"]
    else:
        id, version = make_template(parts, cluster, network.cidr, group, {})
    least, desired, most = group.sizes
    aws.eks.create_nodegroup(
        clusterName=parts.cluster,
        nodegroupName=group.name,
        nodeRole=role_arn,
        subnets=network.for_group(group),
        scalingConfig={"minSize": least, "desiredSize": desired, "maxSize": most},
        launchTemplate={"id": id, "version": version},
        capacityType="SPOT" if group.spot else "ON_DEMAND",
        labels=node_labels(parts, group),
        tags=group_tags(parts, group),
        **given(
            amiType=None if is_custom else _AMI_TYPES[group.ami_family],
            instanceTypes=list(group.types),
            releaseVersion=group.release_version,
            taints=[
                given(key=each.key, value=each.value or None, effect=_EFFECTS[each.effect])
                for each in group.taints
            ],
            updateConfig=given(**to_builtins(group.update_config)),
            nodeRepairConfig=given(enabled=group.node_repair_config.enabled),
        ),
    )


def start_self_managed(
    parts: Parts, cluster: Description, network: Network, group: SelfManagedGroup, role_arn: str
) -> None:
    aws, name = parts.aws, parts.name("nodes", group.name)
    profile = group.iam.instance_profile_arn or _make_profile(parts, name, role_arn)
    more = {
        "ImageId": group.image_id or _newest_image(parts, cluster["version"]),
        "IamInstanceProfile": {"Arn": profile},
    }
    id, version = make_template(parts, cluster, network.cidr, group, more)
    tags = {f"kubernetes.io/cluster/{parts.cluster}": "owned", TAG: parts.cluster}
    if group.iam.with_addon_policies.auto_scaler:
        tags |= {f"{_AUTOSCALER}/enabled": "true", f"{_AUTOSCALER}/{parts.cluster}": "owned"}
    least, desired, most = group.sizes
    aws.client("autoscaling").create_auto_scaling_group(
        AutoScalingGroupName=name,
        LaunchTemplate={"LaunchTemplateId": id, "Version": version},
        MinSize=least,
        DesiredCapacity=desired,
        MaxSize=most,
        VPCZoneIdentifier=",".join(network.for_group(group)),
        TargetGroupARNs=list(group.target_group_arns),
        Tags=as_pairs(group_tags(parts, group) | tags),
    )


def finish(
    parts: Parts, group: Group, ready: Callable[[], set[str]] | None, progress: Progress
) -> None:
    """Waits for its nodes. `ready` gives the instances whose nodes are Ready, if it may ask."""
    subject, name = f"Node group {group.name}", parts.name("nodes", group.name)
    if isinstance(group, ManagedGroup):
        look = partial(eks.find_group, parts.aws, parts.cluster, group.name)
        name = wait_until_active(subject, look, progress)["resources"]["autoScalingGroups"][0][
            "name"
        ]
    else:
        late = time.monotonic() + _LATE_SECONDS
        wait_until_active(subject, partial(_as_nodegroup, parts, group, ready, late), progress)
    scaling = parts.aws.client("autoscaling")
    if processes := list(group.asg_suspend_processes):
        scaling.suspend_processes(AutoScalingGroupName=name, ScalingProcesses=processes)
    if group.propagate_asg_tags:
        marks = {f"label/{key}": value for key, value in node_labels(parts, group).items()}
        marks |= {f"taint/{each.key}": f"{each.value}:{each.effect}" for each in group.taints}
        tags = {f"{_AUTOSCALER}/node-template/{key}": value for key, value in marks.items()}
        on_group = {"ResourceId": name, "PropagateAtLaunch": False}
        scaling.create_or_update_tags(
            Tags=[each | on_group for each in as_pairs(tags | group.tags)]
        )


def _scaling_group(parts: Parts, group: Group) -> Any:
    found = parts.aws.client("autoscaling").describe_auto_scaling_groups(
        AutoScalingGroupNames=[parts.name("nodes", group.name)]
    )
    return next(iter(found["AutoScalingGroups"]), None)


def _as_nodegroup(
    parts: Parts, group: Group, ready: Callable[[], set[str]] | None, late: float
) -> Description | None:
    """A self-managed group, described as EKS describes a managed one."""
    if (found := _scaling_group(parts, group)) is None:
        return None
    ids = {each["InstanceId"] for each in found["Instances"]}
    up = {
        each["InstanceId"] for each in found["Instances"] if each["LifecycleState"] == "InService"
    }
    up &= ready() if ready else up
    if len(up) >= found["DesiredCapacity"]:
        return {"status": "ACTIVE"}
    latest = parts.aws.client("autoscaling").describe_scaling_activities(
        AutoScalingGroupName=found["AutoScalingGroupName"], MaxRecords=1
    )["Activities"]
    causes = [each["StatusMessage"] for each in latest if each["StatusCode"] == "Failed"]
    if time.monotonic() > late:
        advice = "has not joined. See `aws ec2 get-console-output`."
        causes += [f"The instance {id} {advice}" for id in sorted(ids - up)]
    issues = [{"code": "NodeCreationFailure", "message": cause} for cause in causes]
    return {"status": "CREATING", "health": {"issues": issues}}


def _make_profile(parts: Parts, name: str, role_arn: str) -> str:
    iam, path = parts.aws.iam, profile_path(parts.aws, parts.cluster)
    with tolerating("EntityAlreadyExists"):
        iam.create_instance_profile(InstanceProfileName=name, Path=path, Tags=as_pairs(parts.tags))
    profile = iam.get_instance_profile(InstanceProfileName=name)["InstanceProfile"]
    if not profile["Roles"]:
        role = role_arn.rpartition("/")[2]
        iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=role)
    return profile["Arn"]


def _newest_image(parts: Parts, version: str) -> str:
    family = f"/aws/service/eks/optimized-ami/{version}/amazon-linux-2023/x86_64/standard"
    found = parts.aws.client("ssm").get_parameter(Name=f"{family}/recommended/image_id")
    return str(found["Parameter"]["Value"])
