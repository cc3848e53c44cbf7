"""The order in which a cluster's parts are made, and removed."""

from collections.abc import Callable
from typing import Any

from marram.assembly import addons, eks, extras, network, roles
from marram.assembly.clients import Aws, tolerating
from marram.assembly.plan import Blueprint
from marram.assembly.progress import Progress
from marram.assembly.waiting import Description


def create(
    aws: Aws,
    blueprint: Blueprint,
    progress: Progress,
    on_serving: Callable[[Description], None] | None = None,
) -> None:
    name, nodes = blueprint.name, blueprint.nodes
    progress.step("Creating the VPC and the roles")
    subnets = network.make_network(aws, name)
    cluster_role = roles.make_role(aws, name, roles.CLUSTER)
    node_role = roles.make_role(aws, name, roles.NODES)

    progress.step(f"Starting the control plane, Kubernetes {blueprint.version}")
    eks.start_cluster(aws, name, blueprint.version, cluster_role, subnets)
    # A cluster that has failed refuses a group, and the wait for it says why.
    with tolerating("InvalidRequestException"):
        eks.start_group(aws, name, nodes, blueprint.instance_type, node_role, subnets)
    made = eks.make_cluster(aws, name, blueprint.version, cluster_role, subnets, progress)
    if on_serving:
        on_serving(made)

    progress.step(f"Starting {nodes} node{'' if nodes == 1 else 's'}")
    eks.make_group(aws, name, nodes, blueprint.instance_type, node_role, subnets, progress)

    if blueprint.addons:
        progress.step(f"Installing {', '.join(blueprint.addons)}")
        addons.make_addons(aws, made, blueprint.addons, progress)


def exists(aws: Aws, name: str) -> bool:
    """Whether `delete` would find anything."""
    looks = (eks.find_cluster, network.has_network, roles.has_roles, extras.has_extras)
    return any(has(aws, name) for has in looks)


def delete(
    aws: Aws, name: str, progress: Progress, on_gone: Callable[[], None] | None = None
) -> None:
    eks.check_unprotected(aws, name)
    progress.step("Deleting the node groups")
    eks.remove_groups(aws, name, progress)
    extras.remove_own_groups(aws, name, progress)
    progress.step("Deleting the control plane")
    eks.remove_cluster(aws, name, progress)
    if on_gone:
        on_gone()
    progress.step("Deleting the VPC and roles that were made for it")
    extras.remove_extras(aws, name)
    roles.remove_roles(aws, name)
    _report_volumes(aws, name, progress)
    network.remove_nat_gateways(aws, name, progress)
    network.remove_network(aws, name)


def _report_volumes(aws: Aws, name: str, progress: Progress) -> None:
    owned: list[Any] = [{"Name": f"tag:kubernetes.io/cluster/{name}", "Values": ["owned"]}]
    for volume in aws.ec2.describe_volumes(Filters=owned)["Volumes"]:
        id, tags = volume["VolumeId"], {tag["Key"]: tag["Value"] for tag in volume["Tags"]}
        claim = tags.get("kubernetes.io/created-for/pvc/name")
        progress.note(
            f"Kept {id}, {volume['Size']} GiB{f', of the claim {claim}' if claim else ''}. "
            f"To delete its data: aws ec2 delete-volume --volume-id {id}"
        )
