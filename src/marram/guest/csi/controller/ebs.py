"""The EC2 calls that the controller makes, all within AmazonEBSCSIDriverPolicy."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any

from marram.guest.control.aws import Aws, Shape
from marram.guest.csi.driver import Failure
from marram.wire.errors import AwsError

PATIENCE_SECONDS = 30
"""How long one pass waits for EC2. Then an event says what it waits for, and it starts over."""


class Ebs:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws

    async def call(self, operation: str, /, **request: Any) -> Shape:
        return await self._aws.call("ec2", operation, **request)

    async def volumes(self, filter: str, value: str) -> list[Shape]:
        return await self._where("describe_volumes", "Volumes", filter, value)

    async def volume(self, id: str) -> Shape:
        answer = await self.call("describe_volumes", VolumeIds=[id])
        volume: Shape = answer["Volumes"][0]
        return volume

    async def modifications(self, volume_id: str) -> list[Shape]:
        operation, key = "describe_volumes_modifications", "VolumesModifications"
        return await self._where(operation, key, "volume-id", volume_id)

    async def snapshots(self, filter: str, value: str) -> list[Shape]:
        return await self._where("describe_snapshots", "Snapshots", filter, value)

    async def delete(self, operation: str, /, **request: str) -> None:
        """It is no error if it is gone."""
        try:
            await self.call(operation, **request)
        except AwsError as error:
            if not error.code.endswith(".NotFound"):
                raise

    async def _where(self, operation: str, key: str, filter: str, value: str) -> list[Shape]:
        # An id that a user wrote must not match others as a pattern.
        literal = "".join(f"\\{each}" if each in "\\*?" else each for each in value)
        filters = [{"Name": filter, "Values": [literal]}]
        return await self._aws.list("ec2", operation, key, Filters=filters)


def tagged(resource_type: str, tags: Mapping[str, str]) -> list[Shape]:
    pairs = [{"Key": key, "Value": value} for key, value in tags.items()]
    return [{"ResourceType": resource_type, "Tags": pairs}]


async def looks(awaited: str) -> AsyncIterator[None]:
    """Yields at once, and then ever less often. The loop ends only by `break` or a Failure."""
    deadline, delay = time.monotonic() + PATIENCE_SECONDS, 0.03
    while time.monotonic() < deadline:
        yield
        await asyncio.sleep(delay)
        delay = min(delay * 1.3, 2.0)
    raise Failure(f"Still waiting for {awaited}.")
