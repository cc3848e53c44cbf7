"""Finds and removes the parts that only a cluster from an eksctl file has."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from marram.assembly import TAG
from marram.assembly.clients import Aws, listed
from marram.assembly.progress import Progress
from marram.assembly.tags import made_for
from marram.assembly.waiting import Description, wait_until_gone


def profile_path(aws: Aws, cluster: str) -> str:
    return f"/marram/{aws.region}/{cluster}/"


def log_group_name(cluster: str) -> str:
    return f"/aws/eks/{cluster}/cluster"


def remove_own_groups(aws: Aws, cluster: str, progress: Progress) -> None:
    """The Auto Scaling groups of self-managed nodes."""
    for group in own_groups(aws, cluster):
        if not group.get("Status"):
            aws.client("autoscaling").delete_auto_scaling_group(
                AutoScalingGroupName=group["AutoScalingGroupName"], ForceDelete=True
            )

    def lingering() -> Description | None:
        return {"status": "DELETING"} if own_groups(aws, cluster) else None

    wait_until_gone("A self-managed node group", lingering, progress)


def has_extras(aws: Aws, cluster: str) -> bool:
    return any(_removals(aws, cluster))


def remove_extras(aws: Aws, cluster: str) -> None:
    for remove in list(_removals(aws, cluster)):
        remove()


def own_groups(aws: Aws, cluster: str) -> list[Any]:
    describe = aws.client("autoscaling").describe_auto_scaling_groups
    return list(listed(describe, "AutoScalingGroups", Filters=made_for(cluster)))


def _removals(aws: Aws, cluster: str) -> Iterator[Callable[[], object]]:
    ec2, iam, ours = aws.ec2, aws.iam, made_for(cluster)
    for template in listed(ec2.describe_launch_templates, "LaunchTemplates", Filters=ours):
        yield partial(ec2.delete_launch_template, LaunchTemplateId=template["LaunchTemplateId"])
    for key in ec2.describe_key_pairs(Filters=ours)["KeyPairs"]:
        yield partial(ec2.delete_key_pair, KeyPairId=key["KeyPairId"])
    for group in ec2.describe_security_groups(Filters=ours)["SecurityGroups"]:
        yield partial(ec2.delete_security_group, GroupId=group["GroupId"])
    path = profile_path(aws, cluster)
    for profile in listed(iam.list_instance_profiles, "InstanceProfiles", PathPrefix=path):
        named = {"InstanceProfileName": profile["InstanceProfileName"]}
        for role in profile["Roles"]:
            yield partial(iam.remove_role_from_instance_profile, **named, RoleName=role["RoleName"])
        yield partial(iam.delete_instance_profile, **named)
    name = log_group_name(cluster)
    for logs in listed(aws.logs.describe_log_groups, "logGroups", logGroupNamePrefix=name):
        tags = aws.logs.list_tags_for_resource(resourceArn=logs["logGroupArn"]).get("tags", {})
        if tags.get(TAG) == cluster:
            yield partial(aws.logs.delete_log_group, logGroupName=logs["logGroupName"])
