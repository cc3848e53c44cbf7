"""`marram platform install`."""

import sys
from pathlib import Path

from marram.cli.platform_options import Options, escape_unwritable, load_platform
from marram.daemon.errors import UserError
from marram.images.errors import ImageError

NOT_UP = 1
COULD_NOT_RUN = 2


def install(
    path: Path,
    /,
    *,
    options: Options = Options(),  # noqa: B008
    cluster: str | None = None,
    kubeconfig: Path | None = None,
    context: str | None = None,
    from_remote: bool = False,
    timeout: int = 1800,
    json: bool = False,
) -> None:
    """Check a tree, install its root, and follow it until it is synced and healthy.

    Run again, it rolls out what has changed in the checkout, and tries failed syncs again.
    The exit status is 0 if the tree is up, 1 if it has errors or is not, and 2 if it could not run.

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
    json
        Print the findings and the tree as JSON.
    """
    from marram.cli.platform_install_steps import Request, run_install
    from marram.kube.contexts import ContextError
    from marram.kube.objects import KubeError

    escape_unwritable()
    try:
        if bool(cluster) == bool(kubeconfig) or bool(kubeconfig) != bool(context):
            raise UserError("Give either --cluster NAME, or --kubeconfig FILE and --context NAME.")
        request = Request(cluster or context or "", kubeconfig, from_remote, timeout, json)
        is_up = run_install(load_platform(path, options), request)
    except (UserError, ImageError, ContextError, KubeError, OSError) as error:
        print(f"marram: {error}", file=sys.stderr)
        sys.exit(COULD_NOT_RUN)
    if not is_up:
        sys.exit(NOT_UP)
