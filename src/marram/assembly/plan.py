"""Settles what a cluster is to be, and refuses what cannot be, before anything is made."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from marram.assembly import TAG
from marram.assembly.addons import check_offered
from marram.assembly.clients import Aws
from marram.assembly.eks import find_cluster, find_group
from marram.assembly.errors import AssemblyError
from marram.assembly.tags import FROM_FILE
from marram.images.releases import DEFAULT_MINOR

DEFAULT_NODES = 2
DEFAULT_INSTANCE_TYPE = "t3.medium"
_NAME = re.compile(r"[0-9A-Za-z][0-9A-Za-z_-]{0,99}")
MOST_NODES = 450  # in one of EKS's node groups


@dataclass(frozen=True)
class Plan:
    version: str
    nodes: int
    instance_type: str


def plan_cluster(
    aws: Aws, name: str, version: str | None, nodes: int | None, instance_type: str | None
) -> Plan:
    """What was not asked for comes from the cluster if it exists, and else from the defaults."""
    version = settled_version(aws, name, version)
    if group := find_group(aws, name):
        if instance_type not in (None, running := group["instanceTypes"][0]):
            raise AssemblyError(f"The nodes of cluster {name} are {running}. {start_over(name)}")
        nodes = group["scalingConfig"]["desiredSize"] if nodes is None else nodes
    elif instance_type is not None:
        asked: list[Any] = [instance_type]
        aws.ec2.describe_instance_types(InstanceTypes=asked)  # refuses one that is not offered
    return Plan(
        version,
        DEFAULT_NODES if nodes is None else nodes,
        instance_type or DEFAULT_INSTANCE_TYPE,
    )


def settled_version(aws: Aws, name: str, version: str | None, *, from_file: bool = False) -> str:
    """Refuses a cluster of that name which is not an earlier run's work."""
    cluster = find_cluster(aws, name)
    if cluster is None:
        return DEFAULT_MINOR if version is None else version
    tags = cluster.get("tags", {})
    if tags.get(TAG) != name or (FROM_FILE in tags) != from_file:
        raise AssemblyError(f"Cluster {name} exists, and was not made this way. {start_over(name)}")
    running: str = cluster["version"]
    if version not in (None, running):
        raise AssemblyError(f"Cluster {name} runs Kubernetes {running}. {start_over(name)}")
    return running


def refuse_namesake(name: str, region: str, regions: Mapping[str, str]) -> None:
    """Commands find a cluster by its name alone, so a second would hide the first."""
    if regions.get(name, region) != region:
        raise AssemblyError(f"There is a cluster {name} in {regions[name]}. {start_over(name)}")


def start_over(name: str) -> str:
    return f"Choose another name, or first run `marram cluster delete {name}`."


@dataclass(frozen=True)
class Blueprint:
    name: str
    version: str
    nodes: int
    instance_type: str
    addons: Sequence[str]


def plain_blueprint(
    aws: Aws,
    name: str,
    version: str | None = None,
    nodes: int | None = None,
    instance_type: str | None = None,
    addons: Sequence[str] = (),
) -> Blueprint:
    check_options(name, nodes)
    plan = plan_cluster(aws, name, version, nodes, instance_type)
    check_offered(aws, addons, plan.version)
    return Blueprint(name, plan.version, plan.nodes, plan.instance_type, addons)


def check_options(name: str, nodes: int | None) -> None:
    """What can be refused with no service."""
    check_name(name)
    if nodes is not None and not 0 <= nodes <= MOST_NODES:
        raise AssemblyError(f"--nodes must be from 0 to {MOST_NODES}, and is {nodes}.")


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise AssemblyError(
            f"{name!r} cannot be a cluster's name. A name has up to 100 letters, digits, "
            "hyphens and underscores, and starts with a letter or a digit."
        )
