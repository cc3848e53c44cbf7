"""The `marram` program: picks a command, and turns expected failures into one message."""

import sys

from marram.daemon.errors import UserError
from marram.images.errors import ImageError

_INTERRUPTED = 130


def main() -> None:
    try:
        _run(sys.argv[1:])
    except (UserError, ImageError) as error:
        sys.exit(f"marram: {error}")
    except PermissionError as error:
        sys.exit(f"marram: {error}. Run this command with sudo.")
    except BrokenPipeError:
        sys.exit(1)
    except OSError as error:
        sys.exit(f"marram: {error}")
    except KeyboardInterrupt:
        print("marram: interrupted", file=sys.stderr)
        sys.exit(_INTERRUPTED)


def _run(arguments: list[str]) -> None:
    match arguments:
        case ["token", cluster, region]:
            # kubectl waits for this on every call, and the parser takes longer than the work.
            from marram.cli.token import token

            token(cluster, region)
        case ["env", *_]:
            from marram.cli.env import failing_closed

            with failing_closed():
                _parse_and_run(arguments)
        case _:
            _parse_and_run(arguments)


def _parse_and_run(arguments: list[str]) -> None:
    from cyclopts import App, Parameter

    app = App(
        name="marram",
        help="Amazon EKS on your own Linux machines.",
        default_parameter=Parameter(negative=()),
        result_action="return_none",
        suppress_keyboard_interrupt=False,
    )
    cluster = App(name="cluster", help="Create, list and delete whole clusters.")
    app.command(cluster)
    # Named by path, so that a command imports only its own module.
    for name in ("up", "serve", "status", "down"):
        app.command(f"marram.cli.service:{name}")
    app.command("marram.cli.setup:setup")
    app.command("marram.cli.doctor:doctor")
    app.command("marram.cli.env:env")
    app.command("marram.cli.exec:run", name="exec")
    cluster.command("marram.cli.cluster:create")
    cluster.command("marram.cli.cluster:list_clusters", name="list")
    cluster.command("marram.cli.cluster:delete")
    app(arguments)
