"""Settles what a cluster is to be, and refuses what cannot be, before anything is made."""

from dataclasses import dataclass
from typing import Any

from marram.cli.aws import Aws
from marram.cli.parts import TAG
from marram.cli.parts.eks import find_cluster, find_group
from marram.daemon.errors import UserError
from marram.images.releases import DEFAULT_MINOR

DEFAULT_NODES = 2
DEFAULT_INSTANCE_TYPE = "t3.medium"


@dataclass(frozen=True)
class Plan:
    version: str
    nodes: int
    instance_type: str


def plan_cluster(
    aws: Aws, name: str, version: str | None, nodes: int | None, instance_type: str | None
) -> Plan:
    """What was not asked for comes from the cluster if it exists, and else from the defaults."""
    start_over = f"Choose another name, or first run `marram cluster delete {name}`."
    if cluster := find_cluster(aws, name):
        if cluster.get("tags", {}).get(TAG) != name:
            raise UserError(f"Cluster {name} exists, and was not made this way. {start_over}")
        if version not in (None, cluster["version"]):
            raise UserError(f"Cluster {name} runs Kubernetes {cluster['version']}. {start_over}")
        version = cluster["version"]
    if group := find_group(aws, name):
        if instance_type not in (None, running := group["instanceTypes"][0]):
            raise UserError(f"The nodes of cluster {name} are {running}. {start_over}")
        nodes = group["scalingConfig"]["desiredSize"] if nodes is None else nodes
    elif instance_type is not None:
        asked: list[Any] = [instance_type]
        aws.ec2.describe_instance_types(InstanceTypes=asked)  # refuses one that is not offered
    return Plan(
        DEFAULT_MINOR if version is None else version,
        DEFAULT_NODES if nodes is None else nodes,
        instance_type or DEFAULT_INSTANCE_TYPE,
    )
