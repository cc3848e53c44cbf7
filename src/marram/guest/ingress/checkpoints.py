"""The last Member that was deployed for each object, which it keeps while it is at fault.

Each is an object beside its Ingress or Service, and is collected with that.
"""

from typing import TYPE_CHECKING, NamedTuple

import msgspec
import structlog

from marram.guest.ingress.calls import cluster_refusals
from marram.guest.ingress.model import Member
from marram.guest.ingress.names import Stack
from marram.guest.ingress.problems import Refused
from marram.guest.ingress.view import namespace_of
from marram.kube.objects import Object, key_of, manifest

if TYPE_CHECKING:
    from marram.kube.client import KubeClient

GROUP = "elbv2.marram.internal"
KIND = "LoadBalancerCheckpoint"

log = structlog.get_logger()


class Checkpoint(NamedTuple):
    stack_key: str
    member: Member


class Checkpoints:
    """The only writer, so what it remembers is never behind the cluster."""

    def __init__(self, kube: "KubeClient") -> None:
        self._kube = kube
        self._by_uid: dict[str, Checkpoint] = {}

    async def load(self) -> None:
        listing = await self._kube.get(f"/apis/{GROUP}/v1/{KIND.lower()}s")
        self._by_uid = {}
        for each in listing["items"]:
            try:
                member = msgspec.json.decode(each["member"], type=Member)
            except msgspec.DecodeError as error:
                log.warning("cannot read a checkpoint", of=key_of(each), cause=str(error))
                continue
            self._by_uid[each["metadata"]["name"]] = Checkpoint(each["stack"], member)

    def of(self, object: Object, stack: Stack) -> Member | None:
        found = self._by_uid.get(object["metadata"]["uid"])
        return found.member if found and found.stack_key == stack.key else None

    async def save(self, object: Object, stack: Stack, member: Member) -> None:
        owner = {name: object[name] for name in ("apiVersion", "kind")}
        owner |= {name: object["metadata"][name] for name in ("name", "uid")}
        body: Object = {"stack": stack.key, "member": msgspec.json.encode(member).decode()}
        checkpoint = _checkpoint_for(object) | body
        checkpoint["metadata"]["ownerReferences"] = [owner]
        try:
            with cluster_refusals():
                await self._kube.apply([checkpoint])
        except Refused as refusal:
            log.warning("a checkpoint will not outlast this pod", cause=str(refusal))
        self._by_uid[owner["uid"]] = Checkpoint(stack.key, member)

    async def forget(self, object: Object, stack: Stack) -> None:
        if self.of(object, stack):
            del self._by_uid[object["metadata"]["uid"]]
            await self._kube.remove(_checkpoint_for(object))


def _checkpoint_for(object: Object) -> Object:
    return manifest(f"{GROUP}/v1", KIND, object["metadata"]["uid"], namespace_of(object))
