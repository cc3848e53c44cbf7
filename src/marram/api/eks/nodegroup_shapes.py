"""How a node group is shown."""

from collections.abc import Sequence

from marram.api.eks.health import health_shape
from marram.api.operation import Shape
from marram.cloud.autoscaling.records import AutoScalingGroup
from marram.cloud.ec2.records import Instance, SecurityGroup
from marram.cloud.eks.clusters import held_groups
from marram.cloud.eks.nodegroups import Nodegroup, nodegroup_status
from marram.cloud.eks.nodes import blocked_drains
from marram.cloud.eks.records import Issue
from marram.cloud.eks.updates import updates_in_progress
from marram.cloud.transaction import Transaction


def state_of(tx: Transaction, group: Nodegroup) -> str:
    if group.deleting:
        return "DELETING"
    return "UPDATING" if updates_in_progress(tx, group) else nodegroup_status(tx, group).state


def nodegroup_shape(tx: Transaction, group: Nodegroup) -> Shape:
    shape: Shape = {
        "nodegroupName": group.name,
        "nodegroupArn": group.arn,
        "clusterName": group.cluster_name,
        "version": group.version,
        "releaseVersion": group.release_version,
        "createdAt": group.created,
        "modifiedAt": group.modified,
        "status": state_of(tx, group),
        "health": health_shape(_issues(tx, group)),
        "capacityType": group.capacity_type,
        "instanceTypes": list(group.instance_types) or None,
        "diskSize": group.disk_size,
        "subnets": list(group.subnet_ids),
        "amiType": group.ami_type,
        "nodeRole": group.role_arn,
        "labels": group.labels,
        "taints": [{"key": t.key, "value": t.value, "effect": t.effect} for t in group.taints],
        "updateConfig": {
            "maxUnavailable": group.update_config.max_unavailable,
            "maxUnavailablePercentage": group.update_config.max_unavailable_percentage,
            "updateStrategy": group.update_config.strategy,
        },
        "nodeRepairConfig": {"enabled": group.repairs},
        "tags": group.tags,
    }
    if source := group.source:
        version = str(source.version)
        shape["launchTemplate"] = {"id": source.id, "name": source.name, "version": version}
    if access := group.remote_access:
        sources = list(access.source_group_ids) or None
        shape["remoteAccess"] = {"ec2SshKey": access.key_name, "sourceSecurityGroups": sources}
    # It is missing only in the last moments of a deletion.
    if auto_scaling := tx.get(AutoScalingGroup, group.id):
        sizes, for_ssh = auto_scaling.sizes, tx.find(SecurityGroup, owner=group.key)
        shape["resources"] = {
            "autoScalingGroups": [{"name": auto_scaling.name}],
            "remoteAccessSecurityGroup": for_ssh.id if for_ssh else None,
        }
        shape["scalingConfig"] = {
            "minSize": sizes.minimum,
            "maxSize": sizes.maximum,
            "desiredSize": sizes.desired,
        }
    return shape


def _issues(tx: Transaction, group: Nodegroup) -> Sequence[Issue]:
    if not group.deleting:
        return nodegroup_status(tx, group).issues
    key = AutoScalingGroup.key_of(group.id)
    held = held_groups(
        tx, group, "Ec2SecurityGroupDeletionFailure", tx.all(Instance, group_key=key)
    )
    return [*blocked_drains(tx, key), *held]
