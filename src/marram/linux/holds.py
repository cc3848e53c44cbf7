"""Holds something still, such as a file system, and lets go of it even if this process is killed.

A shell of its own does both. It lets go when its input closes, or when the time is up.
"""

import asyncio
import shlex
from collections.abc import Sequence
from pathlib import Path

from marram.linux.commands import environment

_SCRIPT = """
trap '' HUP INT TERM PIPE
: >{note}
if {take}; then
    echo held
    timeout --signal KILL {seconds} cat
    {let_go}
fi
rm -f {note}
"""


class Hold:
    def __init__(self, shell: asyncio.subprocess.Process) -> None:
        self._shell = shell

    @classmethod
    async def start(
        cls,
        take: Sequence[str],
        let_go: Sequence[str],
        seconds: float,
        note: Path,
        descriptors: Sequence[int] = (),
    ) -> "Hold":
        """Returns once `take` has ended, well or not. `note` stays only if the shell is killed."""
        script = _SCRIPT.format(
            take=shlex.join(take),
            let_go=shlex.join(let_go),
            seconds=seconds,
            note=shlex.quote(str(note)),
        )
        shell = await asyncio.create_subprocess_exec(
            *("sh", "-c", script),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            pass_fds=descriptors,
            env=environment(),
            start_new_session=True,
        )
        assert shell.stdout
        await shell.stdout.readline()
        return cls(shell)

    async def end(self) -> None:
        assert self._shell.stdin
        self._shell.stdin.close()
        await self._shell.wait()
