"""`marram cluster create`, `list` and `delete`."""

import shlex
import shutil
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from marram.assembly import eks, extras, steps
from marram.assembly.plan import check_name, check_options, plain_blueprint, refuse_namesake
from marram.cli import cluster_life
from marram.cli.admin import cluster_regions, region_of
from marram.cli.aws import Aws, connected
from marram.cli.cluster_access import add_context_for, set_host_access
from marram.cli.kubeconfig import remove_context
from marram.cli.setup import ensure_cache
from marram.cli.terminal import Progress, confirm, print_json, print_table
from marram.daemon.errors import UserError
from marram.daemon.settings import load_settings

cluster = App(name="cluster", help="Create, list, stop, start, restore and delete whole clusters.")
for _command in (
    cluster_life.stop,
    cluster_life.start,
    cluster_life.snapshot,
    cluster_life.restore,
):
    cluster.command(_command)


_NAME_OR_FILE = "Give either a cluster's name, or an eksctl file with -f."
ConfigFile = Annotated[Path | None, Parameter(alias="-f")]


@cluster.command
def create(
    name: str | None = None,
    /,
    *,
    nodes: int | None = None,
    kubernetes: str | None = None,
    instance_type: str | None = None,
    addon: Annotated[tuple[str, ...], Parameter(negative=())] = (),
    config_file: ConfigFile = None,
    skip_unsupported: bool = False,
    dry_run: bool = False,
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
    config_file
        An eksctl ClusterConfig, in place of the name and the options above.
    skip_unsupported
        Go on without those of the file's keys that Marram does not support.
    dry_run
        Only check the file, and print it with its defaults. This needs no service.
    """
    if config_file and name is None:
        from marram.cli import cluster_file

        if addon or (nodes, kubernetes, instance_type) != (None, None, None):
            raise UserError("With -f, the file gives the nodes, the version and the add-ons.")
        config = cluster_file.checked_config(config_file, skip_unsupported=skip_unsupported)
        if dry_run:
            cluster_file.print_config(config)
            return
        cluster_file.create_from(config)
        name = config.metadata.name
    elif config_file or name is None:
        raise UserError(_NAME_OR_FILE)
    elif skip_unsupported or dry_run:
        raise UserError("--skip-unsupported and --dry-run are for an eksctl file, given with -f.")
    else:
        addon = tuple(dict.fromkeys(" ".join(addon).replace(",", " ").split()))
        check_options(name, nodes)
        settings = load_settings()
        with connected(settings.home) as aws:
            refuse_namesake(name, aws.region, cluster_regions(settings.home))
            blueprint = plain_blueprint(aws, name, kubernetes, nodes, instance_type, addon)
            ensure_cache(settings, [blueprint.version])
            with Progress() as progress:
                steps.create(aws, blueprint, progress, partial(add_context_for, settings.home))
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
    with connected(home, region_of(home, name)) as aws:
        found = aws.eks.describe_cluster(name=name)["cluster"]
    set_host_access(home, found, allowed=not off)
    if off:
        print(f"This host now reaches {name} only as its endpoint settings allow.")
        return
    add_context_for(home, found)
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
    home, rows = load_settings().home, list[list[Any]]()
    regions = cluster_regions(home)
    for region in sorted(set(regions.values())):
        with connected(home, region) as aws:
            rows += _rows(aws, [name for name in regions if regions[name] == region], columns)
    if json:
        print_json([dict(zip(columns, row, strict=True)) for row in rows])
    else:
        print_table([[column.upper() for column in columns], *rows])


@cluster.command
def delete(
    name: str | None = None, /, *, config_file: ConfigFile = None, yes: bool = False
) -> None:
    """Delete a cluster with its node groups, its load balancers, and what `create` made for it.

    Its snapshots go with it. The volumes of its claims are kept, and listed.

    Parameters
    ----------
    name
        The name of the cluster.
    config_file
        An eksctl ClusterConfig, in place of the name.
    yes
        Do not ask first.
    """
    region = None
    if config_file and name is None:
        from marram.assembly.eksctl.reading import read_identity

        name, region = read_identity(config_file)
    elif config_file or name is None:
        raise UserError(_NAME_OR_FILE)
    check_name(name)
    home = load_settings().home
    with connected(home, region or region_of(home, name)) as aws:
        if not steps.exists(aws, name):
            raise UserError(f"There is no cluster {name} in {aws.region}.")
        if not yes:
            confirm(f"Delete cluster {name}, with its snapshots, its nodes and all that they run?")
        with Progress() as progress:
            steps.delete(aws, name, progress, partial(remove_context, home, name))
    print(f"Cluster {name} is deleted.")


def _rows(aws: Aws, names: Collection[str], columns: Sequence[str]) -> Iterator[list[Any]]:
    for found in (each for each in eks.all_clusters(aws) if each["name"] in names):
        groups = eks.all_groups(aws, found["name"])
        nodes = sum(each["scalingConfig"]["desiredSize"] for each in groups)
        nodes += sum(each["DesiredCapacity"] for each in extras.own_groups(aws, found["name"]))
        facts = {**found, "nodes": nodes, "status": _stop_phase(found) or found["status"]}
        yield [facts.get(column) for column in columns]


def _stop_phase(found: Mapping[str, Any]) -> str | None:
    """EKS has no status for a stopped cluster, which is ACTIVE with an issue."""
    if found["status"] != "ACTIVE" or not found["health"]["issues"]:
        return None
    phase: str = cluster_life.ask("DescribeClusterStop", found["name"])["phase"]
    return None if phase == "running" else phase.upper()
