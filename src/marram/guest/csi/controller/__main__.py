"""The controller's pod."""

import json
import os

from marram.guest.control.aws import aws_from_pod
from marram.guest.control.cluster import kube_from_pod, run_controller
from marram.guest.csi.controller.controller import Controller
from marram.guest.csi.controller.ebs import Ebs
from marram.guest.csi.driver import READY_FILE


async def serve() -> None:
    READY_FILE.unlink(missing_ok=True)
    ebs, extra_tags = Ebs(aws_from_pod("ec2")), json.loads(os.environ["EXTRA_TAGS"])
    await Controller(kube_from_pod(), ebs, os.environ["CLUSTER_NAME"], extra_tags).run()


if __name__ == "__main__":
    run_controller(serve())
