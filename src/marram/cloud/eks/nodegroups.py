"""A managed node group, and the Auto Scaling group, template and profile that it sits on."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from math import ceil
from typing import Literal

import msgspec

from marram.cloud.autoscaling.departures import DRAIN_PATIENCE
from marram.cloud.autoscaling.records import AutoScalingGroup, Sizes
from marram.cloud.autoscaling.scaling import current_spec
from marram.cloud.ec2.drivers import DRIVER_TAG
from marram.cloud.ec2.instances import LaunchSpec
from marram.cloud.ec2.launch_templates import (
    LaunchTemplate,
    LaunchTemplateVersion,
    add_version,
    empty_template,
)
from marram.cloud.ec2.records import SecurityGroup, Vpc
from marram.cloud.ec2.security_groups import ANYWHERE, add_rule, new_group
from marram.cloud.eks.access import admit_nodes
from marram.cloud.eks.node_config import Marks, Taint, user_data
from marram.cloud.eks.records import Cluster, Issue, eks_arn
from marram.cloud.eks.service_subnets import CLUSTER_TAG
from marram.cloud.iam.instance_profiles import new_instance_profile
from marram.cloud.iam.records import Role
from marram.cloud.record import Record
from marram.cloud.transaction import Transaction

CUSTOM = "CUSTOM"
"""The `ami_type` of a group whose template names an image, and whose user data the cluster."""
LAUNCH_TAG, WITH_CLUSTER = "marram:launch", "with-cluster"
"""A group with this tag may be made while its cluster is CREATING, which EKS does not allow."""
SSH_PORT = 22
JOIN_PATIENCE = timedelta(minutes=5)
"""How long a group may lack nodes before its creation, its update or its health fails."""
ROUND_PATIENCE = JOIN_PATIENCE + DRAIN_PATIENCE
"""What an update has left once a drain begins: for that, and for the next node to join."""
MAX_UNAVAILABLE = 100


class UpdateConfig(msgspec.Struct, frozen=True, kw_only=True):
    max_unavailable: int | None = None
    max_unavailable_percentage: int | None = None
    strategy: str | None = None

    def nodes_at_once(self, size: int) -> int:
        share = ceil(size * (self.max_unavailable_percentage or 0) / 100)
        return max(1, min(self.max_unavailable or share, MAX_UNAVAILABLE))


class SourceTemplate(msgspec.Struct, frozen=True, kw_only=True):
    """The user's launch template. The group launches from a copy, and so outlives it."""

    id: str
    name: str
    version: int


class RemoteAccess(msgspec.Struct, frozen=True, kw_only=True):
    key_name: str
    source_group_ids: tuple[str, ...]


class Forerunner(msgspec.Struct, frozen=True, kw_only=True):
    """What a group was before its change of version, and is again if that does not succeed."""

    version: str
    release_version: str
    source: SourceTemplate | None
    user_data: bytes
    template_version: int


class Nodegroup(Record, frozen=True, kw_only=True):
    """Its sizes are those of its Auto Scaling group, which has the same id."""

    kind = "nodegroup"

    cluster_id: str
    cluster_name: str
    name: str
    version: str
    release_version: str
    ami_type: str
    capacity_type: str
    role_arn: str
    subnet_ids: tuple[str, ...]
    instance_types: tuple[str, ...]
    """Empty if its launch template has the type."""
    disk_size: int | None = None
    remote_access: RemoteAccess | None = None
    source: SourceTemplate | None = None
    user_data: bytes = b""
    """That of the user's launch template."""
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    update_config: UpdateConfig
    forced: bool = False
    """Whether its present change of version overrides disruption budgets."""
    forerunner: Forerunner | None = None
    mixed: bool = False
    """Whether a change of version was given up, and may have left some of its nodes behind."""
    repairs: bool = True
    """Whether a node that runs, but stays NotReady, is replaced."""
    modified: datetime
    deadline: datetime
    """When its creation fails, if its nodes are not Ready by then."""

    @property
    def marks(self) -> Marks:
        return Marks(self.labels, self.taints)

    @property
    def arn(self) -> str:
        resource = f"nodegroup/{self.cluster_name}/{self.name}/{self.id}"
        return eks_arn(self.region, self.account, resource)

    def uses(self) -> Iterable[str]:
        return [Cluster.key_of(self.cluster_id)]


class NodegroupStatus(Record, frozen=True, kw_only=True):
    """A node group as its controller last saw it, under the same id."""

    kind = "nodegroup-status"

    state: Literal["CREATING", "ACTIVE", "DEGRADED", "CREATE_FAILED"] = "CREATING"
    issues: tuple[Issue, ...] = ()
    deadline: datetime | None = None
    """While nodes are missing after its creation: when that starts to count against it."""
    creation_ended: datetime | None = None


class LaunchMarks(Record, frozen=True, kw_only=True):
    """What nodes register with, under the id of the template version that they come from."""

    kind = "launch-marks"

    marks: Marks


def nodegroup_status(tx: Transaction, group: Nodegroup) -> NodegroupStatus:
    return tx.get(NodegroupStatus, group.id) or NodegroupStatus(id=group.id, owner=group.key)


def add_nodegroup(
    tx: Transaction, cluster: Cluster, group: Nodegroup, role: Role, sizes: Sizes, spec: LaunchSpec
) -> None:
    tx.put(group)
    admit_nodes(tx, cluster, role)
    name = f"eks-{group.id}"
    profile = new_instance_profile(tx, group.account, name, role, owner=group.key)
    tags = {"eks:cluster-name": cluster.name, "eks:nodegroup-name": group.name}
    group_ids = spec.group_ids
    if access := group.remote_access:
        group_ids += (_open_ssh(tx, cluster, group, access).id,)
    spec = msgspec.structs.replace(spec, group_ids=group_ids, instance_profile_id=profile.id)
    template = empty_template(group.account, group.region, name, owner=group.key, tags=tags)
    tx.put(
        AutoScalingGroup(
            id=group.id,
            account=group.account,
            region=group.region,
            owner=group.key,
            tags=tags | _discovery_tags(cluster) | _driver_tag(group),
            name=f"eks-{group.name}-{group.id}",
            sizes=sizes,
            subnet_ids=group.subnet_ids,
            template_id=template.id,
            template_version=_add_version(tx, group, template, spec).number,
            instance_types=group.instance_types or (spec.instance_type,),
            profile_id=profile.id,
        )
    )


def remark(tx: Transaction, group: Nodegroup) -> None:
    """Have future nodes register with the group's present labels and taints."""
    _launch_from(tx, group, current_spec(tx, tx.require(AutoScalingGroup, group.id)))


def set_pace(tx: Transaction, group: Nodegroup) -> None:
    scaling, config = tx.require(AutoScalingGroup, group.id), group.update_config
    surge = config.nodes_at_once(scaling.sizes.desired)
    tx.update(scaling, surge=surge, launches_first=config.strategy != "MINIMAL")


def replace_nodes(tx: Transaction, group: Nodegroup, spec: LaunchSpec) -> None:
    """Store the changed `group`, launch from `spec`, and give each present node a successor."""
    old, scaling = tx.require(Nodegroup, group.id), tx.require(AutoScalingGroup, group.id)
    forerunner = Forerunner(
        version=old.version,
        release_version=old.release_version,
        source=old.source,
        user_data=old.user_data,
        template_version=scaling.template_version,
    )
    tx.update(group, forerunner=forerunner, mixed=False)
    profile_id = current_spec(tx, scaling).instance_profile_id
    scaling = _launch_from(tx, group, msgspec.structs.replace(spec, instance_profile_id=profile_id))
    tx.update(scaling, oldest_version=scaling.template_version)
    set_pace(tx, group)


def end_replacement(tx: Transaction, group: Nodegroup, *, succeeded: bool) -> None:
    """As on EKS, the nodes that a failure has already replaced stay, and so do all the others."""
    old = group.forerunner
    group = tx.update(group, forerunner=None, forced=False)
    if old is None or succeeded:
        return
    group = tx.update(
        group,
        version=old.version,
        release_version=old.release_version,
        source=old.source,
        user_data=old.user_data,
        mixed=True,
    )
    scaling = tx.require(AutoScalingGroup, group.id)
    spec = current_spec(tx, msgspec.structs.replace(scaling, template_version=old.template_version))
    tx.update(_launch_from(tx, group, spec), oldest_version=1)


def _launch_from(tx: Transaction, group: Nodegroup, spec: LaunchSpec) -> AutoScalingGroup:
    scaling = tx.require(AutoScalingGroup, group.id)
    version = _add_version(tx, group, tx.require(LaunchTemplate, scaling.template_id), spec)
    types = group.instance_types or (spec.instance_type,)
    return tx.update(scaling, template_version=version.number, instance_types=types)


def _add_version(
    tx: Transaction, group: Nodegroup, template: LaunchTemplate, spec: LaunchSpec
) -> LaunchTemplateVersion:
    marks = Marks(group.labels | _own_labels(group, spec.image_id), group.taints)
    cluster_name = None if group.ami_type == CUSTOM else group.cluster_name
    spec = msgspec.structs.replace(
        spec,
        user_data=user_data(cluster_name, marks, group.user_data),
        tags=spec.tags | template.tags | {"aws:eks:cluster-name": group.cluster_name},
    )
    version = add_version(tx, template, spec=spec)
    tx.put(LaunchMarks(id=version.id, owner=version.key, marks=group.marks))
    return version


def _open_ssh(
    tx: Transaction, cluster: Cluster, group: Nodegroup, access: RemoteAccess
) -> SecurityGroup:
    for_ssh = new_group(
        tx,
        tx.require(Vpc, cluster.vpc_id),
        f"eks-remoteAccess-{group.id}",
        "Security group for all nodes in the nodeGroup to allow SSH access",
        tags={"eks": group.name, "eks:nodegroup-name": group.name},
        owner=group.key,
    )
    for peer in access.source_group_ids or (None,):
        add_rule(
            tx,
            for_ssh,
            egress=False,
            protocol="tcp",
            from_port=SSH_PORT,
            to_port=SSH_PORT,
            cidr=None if peer else ANYWHERE,
            peer_group_id=peer,
        )
    return for_ssh


def _own_labels(group: Nodegroup, image_id: str) -> dict[str, str]:
    labels = {"nodegroup": group.name, "nodegroup-image": image_id}
    labels["capacityType"] = group.capacity_type
    if group.source:
        labels["sourceLaunchTemplateId"] = group.source.id
        labels["sourceLaunchTemplateVersion"] = str(group.source.version)
    return {f"eks.amazonaws.com/{name}": value for name, value in labels.items()}


def _driver_tag(group: Nodegroup) -> dict[str, str]:
    """Of a node group's tags, only this one reaches its instances."""
    return {name: value for name, value in group.tags.items() if name == DRIVER_TAG}


def _discovery_tags(cluster: Cluster) -> dict[str, str]:
    return {
        CLUSTER_TAG + cluster.name: "owned",
        f"k8s.io/cluster-autoscaler/{cluster.name}": "owned",
        "k8s.io/cluster-autoscaler/enabled": "true",
    }
