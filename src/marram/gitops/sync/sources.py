"""Renders applications, with the cluster's own credentials, and keeps each one's latest result."""

import asyncio
import os
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from marram.gitops.application_sets import generate
from marram.gitops.applications import Application
from marram.gitops.credentials import Credentials
from marram.gitops.errors import RenderError, Unavailable
from marram.gitops.rendering import Capabilities, Renderer
from marram.gitops.repositories import same_repository
from marram.gitops.sync import checkouts
from marram.gitops.sync.cluster import Cluster
from marram.gitops.sync.definitions import NAMESPACE
from marram.gitops.sync.records import timestamp
from marram.kube.objects import Object

REPOSITORY_SECRETS = f"{checkouts.SECRETS}?labelSelector=argocd.argoproj.io/secret-type"
CONFIG_MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
FIRST_RETRY_SECONDS = 2.0
LAST_RETRY_SECONDS = 60.0
UNUSED_SECONDS = 3600

T = TypeVar("T")


@dataclass
class Product:
    """What an Application renders, or an ApplicationSet generates."""

    objects: list[Object] = field(default_factory=list)
    revisions: list[str] = field(default_factory=list)
    source_types: list[str] = field(default_factory=list)
    unverified: list[str] = field(default_factory=list)
    error: str = ""
    retry_pause: float | None = None
    """Set if what was lacking may come, such as a server's answer."""
    at: str = field(default_factory=timestamp)
    _made: float = field(default_factory=time.monotonic)

    @property
    def retry_in(self) -> float | None:
        return self.retry_pause and self._made + self.retry_pause - time.monotonic()


class Sources:
    def __init__(self, cluster: Cluster, renderer: Renderer, copies: Path) -> None:
        self._cluster = cluster
        self._renderer = renderer
        self._folder = copies
        self._products: dict[str, tuple[object, Product]] = {}
        self._epoch = 0
        self._is_read = False
        self._reading = asyncio.Lock()
        self._turns = asyncio.Semaphore(min(len(os.sched_getaffinity(0)), 4))
        self._busy = 0
        self._copies: list[checkouts.Copy] = []
        self._capabilities = Capabilities()

    def expire(self) -> None:
        """Everything is rendered again when it is next wanted."""
        self._epoch += 1
        self._is_read = False

    def forget(self, key: str) -> None:
        self._products.pop(key, None)

    async def render(self, key: str, app: Application, *, refresh: bool) -> Product:
        def work() -> Product:
            made = self._renderer.render(app, self._capabilities)
            revisions = [
                revision or self._revision_of(source.repo_url)
                for source, revision in zip(app.sources, made.revisions, strict=True)
            ]
            return Product(made.objects, revisions, list(made.source_types), list(made.unverified))

        return await self._product(key, (app.sources, app.destination, app.project), work, refresh)

    async def generate(self, key: str, application_set: Object, *, refresh: bool) -> Product:
        def work() -> Product:
            return Product(generate(application_set, self._renderer))

        return await self._product(key, application_set["spec"], work, refresh)

    async def _product(
        self, key: str, inputs: object, work: Callable[[], Product], refresh: bool
    ) -> Product:
        inputs = self._epoch, inputs
        seen, last = self._products.get(key, (None, Product()))
        overdue = last.retry_in is not None and last.retry_in <= 0
        if seen == inputs and not (refresh or overdue):
            return last
        if refresh or overdue:
            self._is_read = False
        try:
            product = await self._in_thread(work)
        except Unavailable as error:
            pause = min((last.retry_pause or 0) * 2 or FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS)
            product = Product(error=str(error), retry_pause=pause)
        except RenderError as error:
            product = Product(error=str(error))
        self._products[key] = inputs, product
        return product

    async def _in_thread(self, work: Callable[[], T]) -> T:
        async with self._turns:
            while True:
                await self._read()
                copies = self._copies
                self._busy += 1
                try:
                    result = await asyncio.to_thread(work)
                finally:
                    self._busy -= 1
                # Otherwise it may hold the files of one revision under the name of another.
                if copies == self._copies:
                    return result

    async def _read(self) -> None:
        """From the API server and not a watch, so that a refresh sees all that came before it."""
        async with self._reading:
            if not self._is_read:
                self._is_read = True
                try:
                    await self._read_inputs()
                except BaseException:
                    self._is_read = False
                    raise

    async def _read_inputs(self) -> None:
        cluster, repositories = self._cluster, self._renderer.repositories
        await cluster.discover()
        served = {kind.api_version for kind in cluster.kinds}
        served |= {f"{kind.api_version}/{kind.name}" for kind in cluster.kinds}
        version = (await cluster.get("/version"))["gitVersion"].partition("-")[0].partition("+")[0]
        self._capabilities = Capabilities(version, tuple(sorted(served)))
        maps = {m["metadata"]["name"]: m.get("data", {}) for m in await cluster.items(CONFIG_MAPS)}
        repositories.credentials = Credentials(
            await cluster.items(REPOSITORY_SECRETS),
            maps.get("argocd-ssh-known-hosts-cm", {}).get("ssh_known_hosts", ""),
            maps.get("argocd-tls-certs-cm", {}),
        )
        copies = await checkouts.stored(cluster)
        folders = {copy: await checkouts.unpacked(cluster, copy, self._folder) for copy in copies}
        repositories.local = {url: folders[copy] for copy in copies for url in copy.repositories}
        repositories.refresh()
        self._copies = copies
        if not self._busy:
            await asyncio.to_thread(self._tidy, set(folders.values()))

    def _tidy(self, kept: set[Path]) -> None:
        self._renderer.trim(UNUSED_SECONDS)
        for mark in self._folder.glob("*.whole"):
            if mark.with_suffix("") not in kept:
                mark.unlink()
                shutil.rmtree(mark.with_suffix(""))

    def _revision_of(self, url: str) -> str:
        copies = (c for c in self._copies if any(same_repository(url, r) for r in c.repositories))
        return next((copy.revision for copy in copies), "")
