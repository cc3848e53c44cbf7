"""The `marram` program: picks a command, and turns expected failures into one message."""

import sys

from marram.cli.commands import COMMANDS, overview
from marram.daemon.errors import UserError
from marram.images.errors import ImageError

_MISUSED, _INTERRUPTED = 2, 130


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
        case [] | ["--help" | "-h" | "help"]:
            print(overview())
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
    from cyclopts import CycloptsError

    from marram.cli.parser import parser

    app = parser(arguments[:1] if arguments[0] in COMMANDS else COMMANDS)
    try:
        app(arguments, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        command = " ".join(["marram", *(error.command_chain or ())])
        print(f"marram: {error}\nSee `{command} --help`.", file=sys.stderr)
        sys.exit(_MISUSED)
