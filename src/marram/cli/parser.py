"""Reads the command line, by the signatures and docstrings of the commands' functions."""

from collections.abc import Iterable
from pkgutil import resolve_name

from cyclopts import App, Parameter

from marram.cli.commands import ABOUT, COMMANDS


def parser(names: Iterable[str] = COMMANDS) -> App:
    """It knows only those commands, and imports only their modules."""
    app = App(
        name="marram",
        help=ABOUT,
        default_parameter=Parameter(negative=(), show_default=False),
        result_action="return_none",
        suppress_keyboard_interrupt=False,
    )
    for name in names:
        app.command(resolve_name(f"marram.cli.{COMMANDS[name].target}"), name=name)
    return app
