"""`losetup` in a container machine, which may use only its own share of the host's loop devices.

The kubelet holds each raw block volume open with `losetup -f PATH`, and lets go with `losetup -d`.
"""

import os
import sys
import time
from pathlib import Path

from marram.linux.loop_devices import LoopDevice, bind_first_free

REAL = "/usr/sbin/losetup"
UNBIND_ATTEMPTS = 50


def unbind(device: LoopDevice, label: str) -> None:
    for _ in range(UNBIND_ATTEMPTS):
        if device.unbind(label):
            device.node.unlink(missing_ok=True)
            return
        time.sleep(0.02)
    raise OSError(f"{device.node} is in use.")


def main(label: str, first: str, stop: str, *arguments: str) -> None:
    own = {str(LoopDevice(number).node): number for number in range(int(first), int(stop))}
    match arguments:
        case ("-f" | "--find", path) if not path.startswith("-"):
            bind_first_free(own.values(), Path(path), label)
        case ("-f" | "--find", "--show", path) | ("--show", "-f" | "--find", path):
            print(bind_first_free(own.values(), Path(path), label).node)
        case ("-d" | "--detach", node) if node in own:
            unbind(LoopDevice(own[node]), label)
        case _:
            os.execv(REAL, [REAL, *arguments])


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except OSError as error:
        sys.exit(f"losetup: {error}")
