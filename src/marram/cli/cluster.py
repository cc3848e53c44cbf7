"""`marram cluster create`, `list` and `delete`."""

import shlex
import shutil
import sys
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

from cyclopts import App, Parameter

from marram.assembly import eks, steps
from marram.assembly.plan import check_name, check_options, plain_blueprint
from marram.cli import cluster_life
from marram.cli.admin import call_admin
from marram.cli.aws import connected
from marram.cli.kubeconfig import add_context, remove_context
from marram.cli.running import await_name
from marram.cli.setup import ensure_cache
from marram.cli.terminal import Progress, confirm, print_json, print_table
from marram.daemon.errors import UserError
from marram.daemon.home import Home
from marram.daemon.settings import load_settings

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
    addon = tuple(dict.fromkeys(" ".join(addon).replace(",", " ").split()))
    check_options(name, nodes)
    settings = load_settings()
    with connected(settings.home) as aws:
        blueprint = plain_blueprint(aws, name, kubernetes, nodes, instance_type, addon)
        ensure_cache(settings, [blueprint.version])
        with Progress() as progress:
            steps.create(aws, blueprint, progress, partial(_add_context, settings.home, aws.region))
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
    check_name(name)
    home = load_settings().home
    with connected(home) as aws:
        call_admin(home, "SetHostAccess", cluster=name, region=aws.region, allowed=not off)
        found = aws.eks.describe_cluster(name=name)["cluster"]
    if not found["resourcesVpcConfig"]["endpointPublicAccess"]:
        await_name(found["endpoint"].removeprefix("https://"), listed=not off)
    if off:
        print(f"This host now reaches {name} only as its endpoint settings allow.")
        return
    _add_context(home, aws.region, found)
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
    check_name(name)
    home = load_settings().home
    with connected(home) as aws:
        if not steps.exists(aws, name):
            raise UserError(f"There is no cluster {name} in {aws.region}.")
        if not yes:
            confirm(f"Delete cluster {name}, with its snapshots, its nodes and all that they run?")
        with Progress() as progress:
            steps.delete(aws, name, progress, partial(remove_context, home, name))
    print(f"Cluster {name} is deleted.")


def _add_context(home: Home, region: str, found: Mapping[str, Any]) -> None:
    server, ca_data = found["endpoint"], found["certificateAuthority"]["data"]
    add_context(home, found["name"], region=region, server=server, ca_data=ca_data)


def _stop_phase(found: Mapping[str, Any]) -> str | None:
    """EKS has no status for a stopped cluster, which is ACTIVE with an issue."""
    if found["status"] != "ACTIVE" or not found["health"]["issues"]:
        return None
    phase: str = cluster_life.ask("DescribeClusterStop", found["name"])["phase"]
    return None if phase == "running" else phase.upper()
