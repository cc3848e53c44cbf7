"""Offers the plugin to the kubelet, except while the upstream driver's does so on this node."""

from pathlib import Path

import structlog

from marram.guest.csi.driver import DRIVER, READY_FILE
from marram.guest.plugins.registration import LOOK_SECONDS, REGISTRY, SERVICE, Registration

__all__ = ["LOOK_SECONDS", "OWN", "REGISTRY", "SERVICE", "UPSTREAM", "log", "stay_registered"]

OWN = REGISTRY / f"{DRIVER}-marram.sock"
UPSTREAM = REGISTRY / f"{DRIVER}-reg.sock"

log = structlog.get_logger()


async def stay_registered(endpoint: Path) -> None:
    info = {"type": "CSIPlugin", "name": DRIVER, "versions": ["1.0.0"]}
    log.info("offering the plugin to the kubelet", driver=DRIVER, endpoint=str(endpoint))
    await Registration(OWN, UPSTREAM, READY_FILE).keep(endpoint, info)
