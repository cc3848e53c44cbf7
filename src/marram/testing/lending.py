"""Makes a suite's cluster in the running installation, and removes it afterwards."""

import fcntl
import os
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import msgspec

from marram.assembly import eks, steps
from marram.assembly.clients import tolerating
from marram.cli.aws import Aws, connected
from marram.cli.cluster_access import add_context_for
from marram.cli.environment import changed, pointing_at_marram
from marram.cli.running import require_service
from marram.daemon.errors import UserError
from marram.daemon.home import Home
from marram.daemon.settings import load_settings
from marram.testing.cluster import Cluster


@contextmanager
def lent_cluster(options: Sequence[str], kept: str | None) -> Iterator[Cluster]:
    """The options are those of `marram cluster create`. A cluster that is named outlives this."""
    settings, program = load_settings(), marram_program()
    home, region = settings.home, require_service(settings.home).region
    with ExitStack() as stack:
        own = _client_home(home, Path(stack.enter_context(TemporaryDirectory(prefix="marram-"))))
        changes = pointing_at_marram(msgspec.structs.replace(settings, home=own), os.environ)
        changes["PATH"] = f"{changes['PATH']}{os.pathsep}{program.parent}"
        name = kept or f"pytest-{secrets.token_hex(4)}"
        cluster = Cluster(name, region, own.kubeconfig, changed(os.environ, changes))
        places = {"MARRAM_HOME": str(own.root), "MARRAM_CACHE": str(settings.cache)}
        marram = partial(cluster.run, program, env=places)

        with home.connection_file.open() as turn:
            if kept:  # xdist's workers would each make its parts.
                fcntl.flock(turn, fcntl.LOCK_EX)
            else:
                stack.callback(_remove, home, name, marram)
            if not (kept and _adopt(own, kept, program)):
                marram("cluster", "create", name, *options)
        stack.enter_context(mock.patch.dict(os.environ, cluster.environment, clear=True))
        yield cluster


def marram_program() -> Path:
    """The one that was installed with this package. PATH may have another, or none."""
    (script,) = (each for each in files("marram") or () if each.name == "marram")
    return Path(str(script.locate())).resolve()


def _client_home(home: Home, folder: Path) -> Home:
    """It shares all but the kubeconfig, so no suite changes a user's context, or another's."""
    own = Home(folder)
    own.client.mkdir()
    shared = (home.connection_file, home.ca_certificate, home.ca_bundle)
    for file in (*shared, home.config, home.credentials):
        (own.client / file.name).symlink_to(file)
    return own


@contextmanager
def _connected(home: Home) -> Iterator[Aws]:
    # The commands' clients clear the AWS variables of their process.
    with mock.patch.dict(os.environ), connected(home) as aws:
        yield aws


def _adopt(home: Home, name: str, program: Path) -> bool:
    """Whether the cluster exists. If so it gets a context, and is otherwise left as it is."""
    with _connected(home) as aws:
        found = eks.find_cluster(aws, name)
    if found is None:
        return False
    if found["status"] not in ("ACTIVE", "UPDATING"):
        raise UserError(f"The cluster {name} is {found['status']}. See `marram status`.")
    for issue in found["health"]["issues"]:
        if issue["code"] == "ClusterUnreachable":  # EKS has no status for one that is stopped.
            raise UserError(f"The cluster {name} cannot be used. {issue['message']}")
    add_context_for(home, found, program)
    return True


def _remove(home: Home, name: str, marram: Callable[..., str]) -> None:
    with _connected(home) as aws:
        if steps.exists(aws, name):
            marram("cluster", "delete", name, "--yes")
        owned: list[Any] = [{"Name": f"tag:kubernetes.io/cluster/{name}", "Values": ["owned"]}]
        for volume in aws.ec2.describe_volumes(Filters=owned)["Volumes"]:
            with tolerating("InvalidVolume.NotFound"):  # A test had just deleted its claim.
                aws.ec2.delete_volume(VolumeId=volume["VolumeId"])
