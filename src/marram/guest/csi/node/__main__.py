"""The node plugin's pod."""

import os
from pathlib import Path

from marram.guest.control.cluster import kube_from_pod, run_controller
from marram.guest.csi.driver import DRIVER, READY_FILE, instance_of
from marram.guest.csi.node.registration import stay_registered
from marram.guest.csi.node.rpc import serving
from marram.guest.csi.node.service import Service

ENDPOINT = Path("/var/lib/kubelet/plugins", DRIVER, "marram.sock")


async def serve() -> None:
    READY_FILE.unlink(missing_ok=True)
    kube = kube_from_pod()
    # Not from metadata, which pauses with the Marram service.
    instance = instance_of(await kube.get(f"/api/v1/nodes/{os.environ['NODE_NAME']}"))
    limit, version = int(os.environ["VOLUME_ATTACH_LIMIT"]), os.environ["DRIVER_VERSION"]
    ENDPOINT.parent.mkdir(parents=True, exist_ok=True)
    async with serving(ENDPOINT, Service(kube).methods(instance, limit, version)):
        await stay_registered(ENDPOINT)


if __name__ == "__main__":
    run_controller(serve())
