"""Runs programs as the node itself would, since a pod may not open a device that came later."""

import asyncio
from collections.abc import Container
from pathlib import Path
from subprocess import DEVNULL, PIPE

from marram.guest.csi.driver import Failure

INIT = Path("/proc/1")
"""The node's, since the pod shares its processes."""

_JOIN_AND_RUN = 'echo $$ >"$0" && exec "$@"'


async def on_node(*command: str | Path, accept: Container[int] = (0,)) -> bytes:
    """Its output. It runs in the node's mount namespace, under the node's own rules for devices."""
    entering = ["nsenter", "--target=1", "--mount", "sh", "-c", _JOIN_AND_RUN, _device_cgroup()]
    process = await asyncio.create_subprocess_exec(
        *entering, *command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
    )
    output, errors = await process.communicate()
    if process.returncode not in accept:
        said = " ".join((errors + output[-1000:]).decode(errors="replace").split())
        raise Failure(f"{command[0]} exited with status {process.returncode}: {said}")
    return output


def _device_cgroup() -> str:
    """The file by which a process joins the init's cgroup, on cgroup v1 or v2."""
    groups = dict(line.split(":", 2)[1:] for line in (INIT / "cgroup").read_text().splitlines())
    hierarchy = "devices" if "devices" in groups else ""
    return f"/sys/fs/cgroup/{hierarchy}{groups[hierarchy]}/cgroup.procs"
