"""A managed node group, and the Auto Scaling group, template and profile that it sits on."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal

import msgspec

from marram.cloud.autoscaling.records import AutoScalingGroup, Sizes
from marram.cloud.ec2.instances import LaunchSpec
from marram.cloud.ec2.launch_templates import new_launch_template
from marram.cloud.ec2.records import MetadataOptions
from marram.cloud.eks.access import admit_nodes
from marram.cloud.eks.node_config import Taint, user_data
from marram.cloud.eks.records import Cluster, Issue, eks_arn
from marram.cloud.iam.instance_profiles import new_instance_profile
from marram.cloud.iam.records import Role
from marram.cloud.record import Record
from marram.cloud.transaction import Transaction
from marram.images.releases import RELEASES

JOIN_PATIENCE = timedelta(minutes=5)
"""How long a group may lack nodes before its creation, its update or its health fails."""


class UpdateConfig(msgspec.Struct, frozen=True, kw_only=True):
    max_unavailable: int | None = None
    max_unavailable_percentage: int | None = None
    strategy: str | None = None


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
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    update_config: UpdateConfig
    modified: datetime
    deadline: datetime
    """When its creation fails, if its nodes are not Ready by then."""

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


def add_nodegroup(
    tx: Transaction, cluster: Cluster, group: Nodegroup, role: Role, sizes: Sizes
) -> None:
    tx.put(group)
    admit_nodes(tx, cluster, role)
    name = f"eks-{group.id}"
    profile = new_instance_profile(tx, group.account, name, role, owner=group.key)
    tags = {"eks:cluster-name": cluster.name, "eks:nodegroup-name": group.name}
    image_id = RELEASES[group.version].image_id
    spec = LaunchSpec(
        image_id=image_id,
        instance_type=group.instance_types[0],
        group_ids=(cluster.security_group_id,),
        user_data=user_data(cluster.name, _labels(group, image_id), group.taints),
        instance_profile_id=profile.id,
        # As on EKS, only Amazon Linux 2 lets pods reach the node's credentials.
        metadata=MetadataOptions(hop_limit=2 if group.ami_type.startswith("AL2_") else 1),
        tags=tags | {"aws:eks:cluster-name": cluster.name},
        public_ip=None,
    )
    template = new_launch_template(tx, group, name, spec, tags)
    tx.put(
        AutoScalingGroup(
            id=group.id,
            account=group.account,
            region=group.region,
            owner=group.key,
            tags=tags | _discovery_tags(cluster),
            name=f"eks-{group.name}-{group.id}",
            sizes=sizes,
            subnet_ids=group.subnet_ids,
            template_id=template.template_id,
            template_version=template.number,
            instance_types=group.instance_types,
        )
    )


def _labels(group: Nodegroup, image_id: str) -> dict[str, str]:
    return group.labels | {
        "eks.amazonaws.com/nodegroup": group.name,
        "eks.amazonaws.com/nodegroup-image": image_id,
        "eks.amazonaws.com/capacityType": group.capacity_type,
    }


def _discovery_tags(cluster: Cluster) -> dict[str, str]:
    return {
        f"kubernetes.io/cluster/{cluster.name}": "owned",
        f"k8s.io/cluster-autoscaler/{cluster.name}": "owned",
        "k8s.io/cluster-autoscaler/enabled": "true",
    }
