"""The live objects of every kind that an application has, kept current by watching."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable

from marram.gitops.sync.cluster import Cluster, Kind
from marram.gitops.sync.tracking import Ref, owner_of
from marram.kube.mirror import Mirror
from marram.kube.objects import Object


class Watches:
    """`wake(application)` follows each change to an object that it owns or wants."""

    def __init__(self, cluster: Cluster, wake: Callable[[str], None]) -> None:
        self._cluster = cluster
        self._wake = wake
        self._running: dict[Kind, tuple[Mirror, asyncio.Task[None]]] = {}
        self._wanted: dict[str, set[Ref]] = {}
        self._owned: defaultdict[str, set[Ref]] = defaultdict(set)

    def follow(self, application: str, refs: Iterable[Ref]) -> None:
        self._wanted[application] = set(refs)
        for kind in map(self._cluster.kind_of, self._wanted[application]):
            if kind and kind not in self._running:
                mirror = Mirror(self._cluster, kind.collection, self._changed)
                self._running[kind] = mirror, asyncio.create_task(mirror.run())

    def forget(self, application: str) -> None:
        self._wanted.pop(application, None)

    def owned_by(self, application: str) -> set[Ref]:
        return set(self._owned.get(application, ()))

    async def recent(self, ref: Ref) -> Object | None:
        """It may be a moment old. A kind that has not been listed yet is asked for."""
        kind = self._cluster.kind_of(ref)
        if kind in self._running and (mirror := self._running[kind][0]).listed.is_set():
            return mirror.objects.get(f"{ref.namespace}/{ref.name}".removeprefix("/"))
        return await self._cluster.find(ref)

    def drop_unserved(self) -> None:
        for kind in self._running.keys() - self._cluster.kinds:
            self._running.pop(kind)[1].cancel()

    def close(self) -> None:
        while self._running:
            self._running.popitem()[1][1].cancel()

    def _changed(self, before: Object | None, after: Object | None) -> None:
        ref = Ref.of(after or before or {})
        concerned = {name for name, refs in self._wanted.items() if ref in refs}
        if before and (owner := owner_of(before)):
            self._owned[owner].discard(ref)
            concerned.add(owner)
        if after and (owner := owner_of(after)):
            self._owned[owner].add(ref)
            concerned.add(owner)
        for name in concerned:
            self._wake(name)
