"""A copy of one collection, kept current by listing and then watching."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

import structlog

from marram.kube.client import KubeClient
from marram.kube.objects import KubeError, Object, key_of

RETRY_SECONDS = 1.0

log = structlog.get_logger()


class Mirror:
    """`on_change(before, after)` hears of each change once `objects` has it. None is absence."""

    def __init__(
        self,
        kube: KubeClient,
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
                await self._follow()
            except KubeError as error:
                log.warning("cannot watch", collection=self._collection, cause=str(error))
                await asyncio.sleep(RETRY_SECONDS)

    async def _follow(self) -> None:
        listing = await self._kube.get(self._collection)
        typed = {"apiVersion": listing["apiVersion"], "kind": listing["kind"].removesuffix("List")}
        before = self.objects
        self.objects = {key_of(each): typed | each for each in listing["items"]}
        self.listed.set()
        for key in before.keys() | self.objects.keys():
            if before.get(key) != self.objects.get(key):
                self._on_change(before.get(key), self.objects.get(key))
        since = listing["metadata"]["resourceVersion"]
        async with aclosing(self._kube.watch(self._collection, since)) as changes:
            async for change, object in changes:
                key = key_of(object)
                previous = self.objects.pop(key, None)
                if change != "DELETED":
                    self.objects[key] = object
                self._on_change(previous, self.objects.get(key))
