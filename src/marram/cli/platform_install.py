"""`marram platform install`."""

from pathlib import Path

from marram.cli.platform_options import Options
from marram.daemon.errors import UserError


def install(
    path: Path,
    /,
    options: Options = Options(),  # noqa: B008
    *,
    cluster: str | None = None,
    kubeconfig: Path | None = None,
    context: str | None = None,
    from_remote: bool = False,
    timeout: int = 1800,
) -> None:
    """Check a tree, install its root, and follow it until it is synced and healthy.

    Run again, it rolls out what has changed in the checkout, and tries failed syncs again.

    Parameters
    ----------
    path
        The checkout.
    cluster
        A cluster of this Marram.
    kubeconfig
        The kubeconfig of any other cluster. It needs --context.
    context
        The context in that file.
    from_remote
        Have the cluster follow the repository itself, rather than a copy of this checkout.
    timeout
        How many seconds to follow the tree for. The default is 1800.
    """
    from marram.cli.platform_install_steps import Request, run_install

    if bool(cluster) == bool(kubeconfig) or bool(kubeconfig) != bool(context):
        raise UserError(
            "Name the cluster with either --cluster NAME, or --kubeconfig FILE and --context NAME."
        )
    run_install(path, options, Request(cluster or context or "", kubeconfig, from_remote, timeout))
