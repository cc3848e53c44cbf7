"""`marram platform check` and `install`."""

import sys
from dataclasses import replace
from pathlib import Path

from cyclopts import App

from marram.cli.platform_install import COULD_NOT_RUN, install
from marram.cli.platform_options import Options, escape_unwritable, load_platform, open_renderer
from marram.cli.terminal import working
from marram.daemon.errors import UserError
from marram.images.errors import ImageError

HAS_ERRORS = 1

platform = App(name="platform", help="Check a tree of Argo CD applications, and bring it up.")
platform.command(install)


@platform.command
def check(
    path: Path,
    /,
    *,
    options: Options = Options(),  # noqa: B008
    all_sizes: bool = False,
    json: bool = False,
    sarif: bool = False,
) -> None:
    """Find the faults of a tree before it is installed. It needs no cluster.

    The exit status is 0 with no errors, 1 with errors, and 2 if it could not run.

    Parameters
    ----------
    path
        A checkout. Its platform.toml may hold these options, and waivers.
    all_sizes
        Check each values_SIZE.yaml of the root.
    json
        Print the findings as JSON.
    sarif
        Print the findings as SARIF, for code scanning.
    """
    from marram.gitops import check as checks
    from marram.gitops.reports import as_json, as_sarif, as_text

    escape_unwritable()
    try:
        if (json and sarif) or (all_sizes and options.size):
            both = "--json and --sarif" if json and sarif else "--size and --all-sizes"
            raise UserError(f"{both} do not go together.")
        chosen = load_platform(path, options)
        sizes = chosen.sizes if all_sizes else []
        if all_sizes and not sizes:
            raise UserError(f"{chosen.root} has no values_SIZE.yaml. Leave out --all-sizes.")
        profiles = {size: load_platform(path, replace(options, size=size)) for size in sizes}
        with open_renderer(chosen) as renderer, working(f"Checking {path}"):
            findings = (
                checks.check_sizes(profiles, renderer) if sizes else checks.check(chosen, renderer)
            )
    except (UserError, ImageError, OSError) as error:
        print(f"marram: {error}", file=sys.stderr)
        sys.exit(COULD_NOT_RUN)
    except Exception as error:  # Marram's own fault must not read as the tree's
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(COULD_NOT_RUN)
    print(as_sarif(findings, chosen.root) if sarif else (as_json if json else as_text)(findings))
    if any(each.stops for each in findings):
        sys.exit(HAS_ERRORS)
