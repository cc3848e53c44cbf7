"""`marram exec`."""

import os
import signal
import sys
from typing import Annotated

from cyclopts import Parameter

from marram.cli.environment import changed, pointing_at_marram
from marram.cli.running import require_service
from marram.daemon.errors import UserError
from marram.daemon.settings import load_settings

_NOT_EXECUTABLE, _NOT_FOUND = 126, 127  # as in a shell


def run(*command: Annotated[str, Parameter(allow_leading_hyphen=True)]) -> None:
    """Run a command against Marram, only if Marram answers: `marram exec -- kubectl get nodes`.

    Parameters
    ----------
    command
        The program and its arguments, after `--`.
    """
    if not command or not command[0]:
        raise UserError("Name a command, as in `marram exec -- kubectl get nodes`.")
    settings = load_settings()
    require_service(settings.home)
    environment = changed(os.environ, pointing_at_marram(settings, os.environ))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        print(f"marram: cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(_NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_EXECUTABLE)
