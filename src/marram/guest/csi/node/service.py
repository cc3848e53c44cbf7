"""The plugin's CSI methods: one call at a time on each volume, and each failure on its claim."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import structlog
from grpclib import GRPCError, Status

from marram.guest.csi.driver import (
    DRIVER,
    DRIVER_ZONE_LABEL,
    ZONE_LABEL,
    Failure,
    Instance,
    claim_of,
    volume_id_in,
)
from marram.guest.csi.node import messages, volumes
from marram.guest.csi.node.rpc import Answer, Method, constant
from marram.kube.client import KubeClient
from marram.kube.events import Events
from marram.kube.objects import KubeError

NODE = "/csi.v1.Node/Node"
CAPABILITIES = (messages.STAGE_UNSTAGE_VOLUME, messages.GET_VOLUME_STATS, messages.EXPAND_VOLUME)

Call = Callable[[Any], Awaitable[Answer]]

log = structlog.get_logger()


class Service:
    def __init__(self, kube: KubeClient) -> None:
        self._kube = kube
        self._events = Events(kube, DRIVER)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def methods(self, instance: Instance, most_volumes: int, version: str) -> dict[str, Method]:
        zones = [{"key": key, "value": instance.zone} for key in (ZONE_LABEL, DRIVER_ZONE_LABEL)]
        changing = self._changing
        return {
            "/csi.v1.Identity/GetPluginInfo": constant(
                "Identity", name=DRIVER, vendor_version=version
            ),
            "/csi.v1.Identity/Probe": constant("Empty"),
            f"{NODE}GetInfo": constant(
                "NodeInfo",
                node_id=instance.id,
                max_volumes=most_volumes,
                topology={"segments": zones},
            ),
            f"{NODE}GetCapabilities": constant(
                "NodeCapabilities", capabilities=[{"rpc": {"type": each}} for each in CAPABILITIES]
            ),
            f"{NODE}StageVolume": Method(changing(volumes.stage, "FailedMount"), "Stage"),
            f"{NODE}PublishVolume": Method(changing(volumes.publish, "FailedMount"), "Publish"),
            f"{NODE}UnpublishVolume": Method(
                changing(volumes.unpublish, "FailedUnmount"), "VolumeAt"
            ),
            f"{NODE}UnstageVolume": Method(changing(volumes.unstage, "FailedUnmount"), "VolumeAt"),
            f"{NODE}ExpandVolume": Method(
                changing(volumes.expand, "FileSystemResizeFailed"), "Expand", "Expanded"
            ),
            f"{NODE}GetVolumeStats": Method(_measure, "VolumeAt", "Stats"),
        }

    def _changing(self, call: Call, reason: str) -> Call:
        async def in_turn(request: Any) -> Answer:
            try:
                async with self._turns.setdefault(request.volume_id, asyncio.Lock()):
                    return await call(request)
            except (Failure, OSError) as error:
                log.warning(reason, volume=request.volume_id, cause=str(error))
                await self._tell_claim(request.volume_id, reason, str(error))
                in_use = isinstance(error, volumes.InUse)
                status = Status.FAILED_PRECONDITION if in_use else Status.INTERNAL
                raise GRPCError(status, str(error)) from None

        # A kubelet that gives up on a call must not stop it halfway, nor start another beside it.
        return lambda request: asyncio.shield(in_turn(request))

    async def _tell_claim(self, volume_id: str, reason: str, message: str) -> None:
        # The kubelet tells the pod in any case.
        with suppress(KubeError):
            for volume in (await self._kube.get("/api/v1/persistentvolumes"))["items"]:
                if volume_id_in(volume["spec"]) == volume_id and (claim := claim_of(volume)):
                    await self._events.warn(claim, reason, message)


async def _measure(request: Any) -> Answer:
    try:
        return await volumes.measure(request)
    except (Failure, OSError) as error:
        raise GRPCError(Status.NOT_FOUND, str(error)) from None
