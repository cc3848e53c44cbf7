"""The init of a sandbox that only runs programs: a control plane, or a name server.

Its argument is a JSON file with a list of `Program`s, which start in order.
"""

import json
import sys
from functools import partial
from pathlib import Path

from marram.guest.readiness import answers_ok, listens
from marram.guest.supervisor import Supervisor, wait_until
from marram.linux.programs import Program


def is_ready(program: Program) -> bool:
    return answers_ok(program["ready_path"], program["port"])


def main() -> None:
    programs: list[Program] = json.loads(Path(sys.argv[1]).read_text())
    supervisor = Supervisor()
    for program in programs:
        supervisor.start(program["name"], program["command"], abrupt=program.get("abrupt", False))
        if "port" in program:
            wait_until(partial(listens, program["port"]))
        if "ready_path" in program:
            wait_until(partial(is_ready, program), first_delay=0.05)
    supervisor.run_forever()


if __name__ == "__main__":
    main()
