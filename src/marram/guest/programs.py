"""The init of a sandbox that only runs programs: a control plane, or a name server.

Its argument is a JSON file with a list of `Program`s, which start in order.
"""

import json
import socket
import sys
from functools import partial
from pathlib import Path
from typing import NotRequired, TypedDict

from marram.guest.supervisor import Supervisor, wait_until


class Program(TypedDict):
    name: str
    command: list[str]
    after_port: NotRequired[int]
    """Start once this loopback port listens, which spares the program its own slow back-off."""


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def main() -> None:
    programs: list[Program] = json.loads(Path(sys.argv[1]).read_text())
    supervisor = Supervisor()
    for program in programs:
        if "after_port" in program:
            wait_until(partial(listens, program["after_port"]))
        supervisor.start(program["name"], program["command"])
    supervisor.run_forever()


if __name__ == "__main__":
    main()
