"""The `marram` program: picks a command, and turns expected failures into one message."""

import sys

from marram.assembly.errors import AssemblyError
from marram.daemon.errors import UserError
from marram.images.errors import ImageError

_COMMANDS = {
    "setup": "marram.cli.setup:setup",
    "bundle": "marram.cli.bundle:bundle",
    "up": "marram.cli.service:up",
    "serve": "marram.cli.service:serve",
    "restart": "marram.cli.service:restart",
    "status": "marram.cli.service:status",
    "down": "marram.cli.service:down",
    "doctor": "marram.cli.doctor:doctor",
    "env": "marram.cli.env:env",
    "exec": "marram.cli.exec:run",
    "cluster": "marram.cli.cluster:cluster",
    "account": "marram.cli.account:account",
    "host": "marram.cli.host:host",
    "addon": "marram.cli.addon:addon",
    "image": "marram.cli.image:image",
    "node-image": "marram.cli.node_image:node_image",
    "trust": "marram.cli.trust:trust",
    "explain": "marram.cli.explain:explain",
    "backup": "marram.cli.backup:backup",
    "restore": "marram.cli.backup:restore",
    "install-service": "marram.cli.install_service:install_service",
    "platform": "marram.cli.platform:platform",
}
_INTERRUPTED = 130


def main() -> None:
    try:
        _run(sys.argv[1:])
    except (UserError, AssemblyError, ImageError) as error:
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
    from pkgutil import resolve_name

    from cyclopts import App, Parameter

    app = App(
        name="marram",
        help="Amazon EKS on your own Linux machines.",
        default_parameter=Parameter(negative=(), show_default=False),
        result_action="return_none",
        suppress_keyboard_interrupt=False,
    )
    # Only help needs every command. Any other call imports just its own.
    for name in arguments[:1] if arguments and arguments[0] in _COMMANDS else _COMMANDS:
        app.command(resolve_name(_COMMANDS[name]), name=name)
    app(arguments)
