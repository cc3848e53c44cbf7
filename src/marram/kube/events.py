"""Events, which are where `kubectl describe` shows why something waits or failed."""

import hashlib
import time
from typing import TYPE_CHECKING

import structlog

from marram.kube.objects import KubeError, Object, manifest, timestamp

if TYPE_CHECKING:
    from marram.kube.client import KubeClient

REPEAT_SECONDS = 300
MOST_MESSAGE_CHARACTERS = 1024

log = structlog.get_logger()


class Events:
    """Says the same thing of one object once in a while. Needs RBAC's `create` on events."""

    def __init__(self, kube: "KubeClient", component: str) -> None:
        self._kube = kube
        self._component = component
        self._said: dict[str, float] = {}

    async def normal(self, about: Object, reason: str, message: str) -> None:
        await self._say("Normal", about, reason, message)

    async def warn(self, about: Object, reason: str, message: str) -> None:
        await self._say("Warning", about, reason, message)

    async def _say(self, type: str, about: Object, reason: str, message: str) -> None:
        metadata, clock = about["metadata"], time.monotonic()
        self._said = {key: at for key, at in self._said.items() if clock < at + REPEAT_SECONDS}
        key = hashlib.sha256(repr((metadata["uid"], reason, message)).encode()).hexdigest()
        if key in self._said:
            return
        subject = {name: about[name] for name in ("apiVersion", "kind")}
        subject |= {
            name: metadata[name] for name in ("name", "namespace", "uid") if name in metadata
        }
        namespace = metadata.get("namespace", "default")
        event = manifest(
            "v1",
            "Event",
            f"{metadata['name'][:200].rstrip('.-')}.{time.time_ns():x}",
            namespace,
            type=type,
            reason=reason,
            message=message[:MOST_MESSAGE_CHARACTERS],
            involvedObject=subject,
            source={"component": self._component},
            count=1,
            **dict.fromkeys(("firstTimestamp", "lastTimestamp"), timestamp()),
        )
        try:
            await self._kube.create(f"/api/v1/namespaces/{namespace}/events", event)
        except KubeError as error:
            # A namespace that is being deleted takes none, and its objects must still go.
            log.warning("cannot record an event", message=message, cause=str(error))
        else:
            self._said[key] = clock
