"""`marram env`."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from marram.cli.environment import Changes, pointing_at_marram, pointing_nowhere, undoing
from marram.daemon.settings import load_settings


def env(*, unset: bool = False) -> None:
    """Print shell lines that point every client at Marram: `eval "$(marram env)"`.

    Parameters
    ----------
    unset
        Print the lines that take those variables away again.
    """
    _print(undoing(os.environ) if unset else pointing_at_marram(load_settings(), os.environ))


@contextmanager
def failing_closed() -> Iterator[None]:
    """`eval` of no output succeeds, and would leave the shell pointing at a real account."""
    try:
        yield
    except BaseException:
        _print(pointing_nowhere(os.environ))
        print("false")
        raise


def _print(changes: Changes) -> None:
    for name, value in changes.items():
        if name.isascii() and name.isidentifier():  # a shell can name no others
            print(f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}")
