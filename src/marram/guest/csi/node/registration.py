"""Offers the plugin to the kubelet, except while the upstream driver's does so on this node."""

import asyncio
import socket
from pathlib import Path
from typing import Any

import structlog

from marram.guest.csi.driver import DRIVER, READY_FILE
from marram.guest.csi.node.rpc import Method, constant, serving

REGISTRY = Path("/var/lib/kubelet/plugins_registry")
OWN = REGISTRY / f"{DRIVER}-marram.sock"
UPSTREAM = REGISTRY / f"{DRIVER}-reg.sock"
SERVICE = "/pluginregistration.Registration"
LOOK_SECONDS = 2.0

log = structlog.get_logger()


async def stay_registered(endpoint: Path) -> None:
    """A kubelet heeds the last plugin to register a name, and drops the name when any leaves."""
    info = {"type": "CSIPlugin", "name": DRIVER, "endpoint": str(endpoint), "versions": ["1.0.0"]}
    methods = {
        f"{SERVICE}/GetInfo": constant("PluginInfo", **info),
        f"{SERVICE}/NotifyRegistrationStatus": Method(_hear, "RegistrationStatus"),
    }
    try:
        while True:
            if not _upstream_answers():
                async with serving(OWN, methods):
                    await _until_upstream(answers=True)
            log.info("standing down, since the upstream plugin runs on this node")
            READY_FILE.touch()
            await _until_upstream(answers=False)
    finally:
        if not _upstream_answers():
            OWN.unlink(missing_ok=True)


async def _hear(status: Any) -> None:
    if status.registered:
        log.info("registered with the kubelet")
        READY_FILE.touch()
    else:
        log.warning("the kubelet refused the plugin", cause=status.error)


async def _until_upstream(*, answers: bool) -> None:
    while _upstream_answers() != answers:
        await asyncio.sleep(LOOK_SECONDS)


def _upstream_answers() -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        return probe.connect_ex(str(UPSTREAM)) == 0
