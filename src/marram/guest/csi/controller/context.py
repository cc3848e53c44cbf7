"""What every pass works with."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from marram.guest.csi.controller.ebs import Ebs
from marram.guest.csi.driver import Failure
from marram.kube.client import KubeClient
from marram.kube.events import Events
from marram.kube.mirror import Mirror
from marram.kube.objects import KubeError, Object, path_of
from marram.wire.errors import AwsError

SNAPSHOT_GROUP = "snapshot.storage.k8s.io"
SNAPSHOTS = f"/apis/{SNAPSHOT_GROUP}/v1"
SETBACKS = (Failure, AwsError, KubeError)
"""What a pass may meet through no fault of its own."""


@dataclass(frozen=True)
class Context:
    kube: KubeClient
    ebs: Ebs
    events: Events
    cluster_name: str
    extra_tags: Mapping[str, str]
    claims: Mirror
    volumes: Mirror
    classes: Mirror
    attachments: Mirror
    snapshots: Mirror
    contents: Mirror
    snapshot_classes: Mirror

    async def fresh(self, path: str) -> Object | None:
        """From the API server, for a decision that a mirror's delay could make wrong."""
        try:
            return await self.kube.get(path)
        except KubeError as error:
            if error.status != 404:
                raise
            return None

    async def set_status(self, object: Object, **fields: object) -> Object:
        """Writes only a change, and only to the object as it was read. None removes a field."""
        status = object.get("status", {})
        if all(status.get(name) == value for name, value in fields.items()):
            return object
        as_read = {"resourceVersion": object["metadata"]["resourceVersion"]}
        return await self.kube.patch(
            f"{path_of(object)}/status", {"metadata": as_read, "status": fields}
        )

    @asynccontextmanager
    async def reporting(
        self, reason: str, *about: Object | None, field: str | None = None
    ) -> AsyncIterator[None]:
        """A setback becomes an event on each object, and `field` in the first one's status."""
        try:
            yield
        except SETBACKS as error:
            if not is_race(error):
                subjects, message = list(filter(None, about)), str(error)
                for subject in subjects:
                    await self.events.warn(subject, reason, message)
                if field:
                    await self._note(subjects[0], field, message)
            raise

    async def _note(self, object: Object, field: str, message: str) -> None:
        if object.get("status", {}).get(field, {}).get("message") != message:
            status = {field: {"message": message, "time": timestamp()}}
            await self.kube.patch(f"{path_of(object)}/status", {"status": status})


def is_race(error: Exception) -> bool:
    """The object changed after it was read."""
    return isinstance(error, KubeError) and error.status == 409


def annotations_of(object: Object) -> dict[str, str]:
    return object["metadata"].get("annotations") or {}


def reference_to(object: Object) -> Object:
    names = {name: object["metadata"][name] for name in ("name", "namespace", "uid")}
    return {"apiVersion": object["apiVersion"], "kind": object["kind"], **names}


def timestamp(at: datetime | None = None) -> str:
    return f"{at or datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
