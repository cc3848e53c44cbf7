"""A node's init once it has booted: the same process, with only the modules that it still needs.

Python never gives back what an import took, and booting takes twice the memory that this does.
"""

import json
import os
import signal
import sys
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, NoReturn, TypedDict

from marram.guest import pod_network
from marram.guest.supervisor import Supervisor, sleep_until

if TYPE_CHECKING:
    from marram.guest.joining import JoinAnswer

HANDOVER = Path("/run/marram/handover.json")


class Duties(TypedDict):
    """What it takes to renew the kubelet's certificate, and to follow the node's MTU."""

    cluster: str
    signing_request: str
    certificate_file: str
    renew_at: float
    answer: "JoinAnswer"
    address: str


def take_over(supervisor: Supervisor, duties: Duties) -> NoReturn:
    """Turns this process into the resident. Its programs run on, and remain its children."""
    with supervisor.standing_still() as programs:
        HANDOVER.touch(0o600)
        HANDOVER.write_text(json.dumps([programs, duties]))
        # A stop that comes meanwhile waits for the next supervisor.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.execv(sys.executable, ["python3", "-I", "-m", "marram.guest.resident"])


def _renew_when_due(supervisor: Supervisor, duties: Duties) -> NoReturn:
    sleep_until(duties["renew_at"])
    from marram.guest import joining  # With it come TLS and HTTP, until the next take-over.

    duties["renew_at"] = joining.renew_certificate(
        lambda: joining.join(duties["cluster"], duties["signing_request"]),
        Path(duties["certificate_file"]),
    )
    take_over(supervisor, duties)


def main() -> NoReturn:
    programs, duties = json.loads(HANDOVER.read_text())
    supervisor = Supervisor()
    supervisor.adopt(programs)
    pod_network.follow_mtu(duties["answer"], duties["address"])
    Thread(target=_renew_when_due, args=(supervisor, duties), daemon=True).start()
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    supervisor.run_forever()


if __name__ == "__main__":
    main()
