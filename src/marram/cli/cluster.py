"""`marram cluster create`, `list` and `delete`."""

import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from typing import Annotated, Any

from cyclopts import App, Parameter

from marram.cli import cluster_life
from marram.cli.admin import call_admin
from marram.cli.aws import Aws, connected
from marram.cli.kubeconfig import add_context, remove_context
from marram.cli.parts import addons, eks, network, roles
from marram.cli.parts.plan import plan_cluster
from marram.cli.running import await_name
from marram.cli.setup import ensure_cache
from marram.cli.terminal import Progress, confirm, print_json, print_table
from marram.daemon.errors import UserError
from marram.daemon.settings import load_settings

_NAME = re.compile(r"[0-9A-Za-z][0-9A-Za-z_-]{0,99}")
_MOST_NODES = 450  # in one of EKS's node groups

cluster = App(name="cluster", help="Create, list, stop, start, restore and delete whole clusters.")
for _command in (
    cluster_life.stop,
    cluster_life.start,
    cluster_life.snapshot,
    cluster_life.restore,
):
    cluster.command(_command)


@cluster.command
def create(
    name: str,
    /,
    *,
    nodes: int | None = None,
    kubernetes: str | None = None,
    instance_type: str | None = None,
    addon: Annotated[tuple[str, ...], Parameter(negative=())] = (),
) -> None:
    """Create a VPC, roles, a cluster, a node group and a kubeconfig context.

    Run again, it makes whatever is still missing.

    Parameters
    ----------
    name
        The name of the cluster, and of its context.
    nodes
        How many nodes. The default is 2. An existing cluster is scaled to this size.
    kubernetes
        A version such as 1.33. The default is the newest.
    instance_type
        The nodes' EC2 instance type. The default is t3.medium.
    addon
        An add-on to install, with a role if it needs one. Repeat it, or list several with commas.
    """
    _check_name(name)
    if nodes is not None and not 0 <= nodes <= _MOST_NODES:
        raise UserError(f"--nodes must be from 0 to {_MOST_NODES}, and is {nodes}.")
    addon = tuple(dict.fromkeys(" ".join(addon).replace(",", " ").split()))
    settings = load_settings()
    with connected(settings.home) as aws:
        plan = plan_cluster(aws, name, kubernetes, nodes, instance_type)
        addons.check_offered(aws, addon, plan.version)
        ensure_cache(settings, [plan.version])
        with Progress() as progress:
            progress.step("Creating the VPC and the roles")
            subnets = network.make_network(aws, name)
            cluster_role = roles.make_role(aws, name, roles.CLUSTER)
            node_role = roles.make_role(aws, name, roles.NODES)

            progress.step(f"Starting the control plane, Kubernetes {plan.version}")
            made = eks.make_cluster(aws, name, plan.version, cluster_role, subnets, progress)
            server, ca_data = made["endpoint"], made["certificateAuthority"]["data"]
            add_context(settings.home, name, region=aws.region, server=server, ca_data=ca_data)

            progress.step(f"Starting {plan.nodes} node{'' if plan.nodes == 1 else 's'}")
            eks.make_group(aws, name, plan.nodes, plan.instance_type, node_role, subnets, progress)

            if addon:
                progress.step(f"Installing {', '.join(addon)}")
                addons.make_addons(aws, made, addon, progress)
    marram = "marram" if shutil.which("marram") else shlex.quote(sys.argv[0])
    print(f'Cluster {name} is ready. Run `eval "$({marram} env)"`, then `kubectl get nodes`.')


@cluster.command
def connect(name: str, /, *, off: bool = False) -> None:
    """Make kubectl work from this host, even if the cluster's endpoint is private.

    It also adds a context to the kubeconfig. No other machine gains access.

    Parameters
    ----------
    name
        The name of the cluster, and of its context.
    off
        Leave this host to the endpoint's own settings again.
    """
    _check_name(name)
    home = load_settings().home
    with connected(home) as aws:
        call_admin(home, "SetHostAccess", cluster=name, region=aws.region, allowed=not off)
        found = aws.eks.describe_cluster(name=name)["cluster"]
    if not found["resourcesVpcConfig"]["endpointPublicAccess"]:
        await_name(found["endpoint"].removeprefix("https://"), listed=not off)
    if off:
        print(f"This host now reaches {name} only as its endpoint settings allow.")
        return
    server, ca_data = found["endpoint"], found["certificateAuthority"]["data"]
    add_context(home, name, region=aws.region, server=server, ca_data=ca_data)
    print(f"kubectl now reaches {name} from this host, in the context {name}.")


@cluster.command(name="list")
def list_clusters(*, json: bool = False) -> None:
    """List the clusters, however they were made.

    Parameters
    ----------
    json
        Print them as JSON.
    """
    columns = ("name", "status", "version", "nodes", "endpoint")
    rows = []
    with connected(load_settings().home) as aws:
        for found in eks.all_clusters(aws):
            groups = eks.all_groups(aws, found["name"])
            facts = {**found, "nodes": sum(each["scalingConfig"]["desiredSize"] for each in groups)}
            if phase := _stop_phase(found):
                facts["status"] = phase
            rows.append([facts.get(column) for column in columns])
    if json:
        print_json([dict(zip(columns, row, strict=True)) for row in rows])
    else:
        print_table([[column.upper() for column in columns], *rows])


@cluster.command
def delete(name: str, /, *, yes: bool = False) -> None:
    """Delete a cluster with its node groups, its load balancers, and what `create` made for it.

    Its snapshots go with it. The volumes of its claims are kept, and listed.

    Parameters
    ----------
    name
        The name of the cluster.
    yes
        Do not ask first.
    """
    _check_name(name)
    home = load_settings().home
    with connected(home) as aws:
        if not any(
            has(aws, name) for has in (eks.find_cluster, network.has_network, roles.has_roles)
        ):
            raise UserError(f"There is no cluster {name} in {aws.region}.")
        if not yes:
            confirm(f"Delete cluster {name}, with its snapshots, its nodes and all that they run?")
        with Progress() as progress:
            progress.step("Deleting the node groups")
            eks.remove_groups(aws, name, progress)
            progress.step("Deleting the control plane")
            eks.remove_cluster(aws, name, progress)
            remove_context(home, name)
            progress.step("Deleting the VPC and roles that were made for it")
            roles.remove_roles(aws, name)
            _report_volumes(aws, name, progress)
            network.remove_network(aws, name)
    print(f"Cluster {name} is deleted.")


def _stop_phase(found: Mapping[str, Any]) -> str | None:
    """EKS has no status for a stopped cluster, which is ACTIVE with an issue."""
    if found["status"] != "ACTIVE" or not found["health"]["issues"]:
        return None
    phase: str = cluster_life.ask("DescribeClusterStop", found["name"])["phase"]
    return None if phase == "running" else phase.upper()


def _report_volumes(aws: Aws, name: str, progress: Progress) -> None:
    owned: list[Any] = [{"Name": f"tag:kubernetes.io/cluster/{name}", "Values": ["owned"]}]
    for page in aws.ec2.get_paginator("describe_volumes").paginate(Filters=owned):
        for volume in page["Volumes"]:
            id, tags = volume["VolumeId"], {tag["Key"]: tag["Value"] for tag in volume["Tags"]}
            claim = tags.get("kubernetes.io/created-for/pvc/name")
            progress.note(
                f"Kept {id}, {volume['Size']} GiB{f', of the claim {claim}' if claim else ''}. "
                f"To delete its data: aws ec2 delete-volume --volume-id {id}"
            )


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise UserError(
            f"{name!r} cannot be a cluster's name. A name has up to 100 letters, digits, "
            "hyphens and underscores, and starts with a letter or a digit."
        )
