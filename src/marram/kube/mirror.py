"""A copy of one collection, kept current by listing and then watching."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING

import structlog

from marram.kube.objects import KubeError, Object, items_of, key_of

if TYPE_CHECKING:
    from marram.kube.client import KubeClient

RETRY_SECONDS = 1.0

log = structlog.get_logger()


async def follow(
    kube: "KubeClient",
    collection: str,
    on_list: Callable[[Object], Awaitable[None]],
    on_event: Callable[[Object, bool], Awaitable[None]],
) -> None:
    """List, and then tell of each changed object and whether it is gone, until the watch ends."""
    listing = await kube.get(collection)
    await on_list(listing)
    async with aclosing(kube.watch(collection, listing["metadata"]["resourceVersion"])) as changes:
        async for change, object in changes:
            await on_event(object, change == "DELETED")


class Mirror:
    """`on_change(before, after)` hears of each change once `objects` has it. None is absence."""

    def __init__(
        self,
        kube: "KubeClient",
        collection: str,
        on_change: Callable[[Object | None, Object | None], None] = lambda *_: None,
    ) -> None:
        self.objects: dict[str, Object] = {}
        """By `key_of`, each with its apiVersion and kind."""
        self.listed = asyncio.Event()
        """Until it is set, a missing object proves nothing."""
        self._kube = kube
        self._collection = collection
        self._on_change = on_change

    async def run(self) -> None:
        while True:
            try:
                await follow(self._kube, self._collection, self._replace, self._change)
            except KubeError as error:
                log.warning("cannot watch", collection=self._collection, cause=str(error))
                await asyncio.sleep(RETRY_SECONDS)

    async def _replace(self, listing: Object) -> None:
        before = self.objects
        self.objects = {key_of(each): each for each in items_of(listing)}
        self.listed.set()
        for key in before.keys() | self.objects.keys():
            if before.get(key) != self.objects.get(key):
                self._on_change(before.get(key), self.objects.get(key))

    async def _change(self, object: Object, gone: bool) -> None:
        key = key_of(object)
        previous = self.objects.pop(key, None)
        if not gone:
            self.objects[key] = object
        self._on_change(previous, self.objects.get(key))
