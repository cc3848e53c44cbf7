"""`marram cluster create -f`."""

from contextlib import ExitStack
from pathlib import Path

import msgspec
import yaml

from marram.assembly.eksctl import steps
from marram.assembly.eksctl.config import ClusterConfig
from marram.assembly.eksctl.kubernetes import Kubernetes
from marram.assembly.eksctl.parts import Parts
from marram.assembly.eksctl.reading import read_config
from marram.assembly.eksctl.rules import check_rules
from marram.assembly.eksctl.survey import survey
from marram.assembly.plan import refuse_namesake, settled_version
from marram.assembly.waiting import Description
from marram.cli.admin import cluster_regions
from marram.cli.aws import connected
from marram.cli.cluster_access import add_context_for, kube_access, set_host_access
from marram.cli.running import await_name
from marram.cli.setup import ensure_cache
from marram.cli.terminal import Progress, tell
from marram.daemon.home import Home
from marram.daemon.settings import load_settings
from marram.kube.client import KubeClient


def checked_config(path: Path, *, skip_unsupported: bool) -> ClusterConfig:
    config, skipped = read_config(path, skip_unsupported=skip_unsupported)
    check_rules(config)
    for line in skipped:
        tell(f"Skipping {line}")
    return config


def print_config(config: ClusterConfig) -> None:
    print(yaml.safe_dump(msgspec.json.decode(msgspec.json.encode(config)), sort_keys=False), end="")


def create_from(config: ClusterConfig) -> None:
    settings, name = load_settings(), config.metadata.name
    home, vpc = settings.home, config.vpc
    is_closed = bool(vpc.public_access_cidrs) or not vpc.cluster_endpoints.public_access
    with connected(home, config.metadata.region) as aws:
        refuse_namesake(name, aws.region, cluster_regions(home))
        version = settled_version(aws, name, config.metadata.minor, from_file=True)
        ensure_cache(settings, [version])
        parts = Parts(aws, config)
        plan = survey(parts, version)
        with Progress() as progress, ExitStack() as stack:

            def on_serving(cluster: Description) -> Kubernetes:
                add_context_for(home, cluster)
                if is_closed:
                    stack.callback(set_host_access, home, cluster, allowed=False)
                    set_host_access(home, cluster, allowed=True)
                return _reach(home, cluster)

            steps.create(parts, plan, progress, on_serving)
    if is_closed:
        print(f"If its endpoint is closed to this host, run `marram cluster connect {name}`.")
    if aws.region != home.connection().region:
        print(f"It is in {aws.region}, so give `aws` the option `--region {aws.region}`.")


def _reach(home: Home, cluster: Description) -> Kubernetes:
    await_name(cluster["endpoint"].removeprefix("https://"), listed=True)
    access = kube_access(home.connection(), cluster)
    return Kubernetes(lambda: KubeClient(*access))
