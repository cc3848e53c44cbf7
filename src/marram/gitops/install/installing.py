"""Finds who syncs in a cluster, and gives them the root."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from marram.gitops.applications import is_project
from marram.gitops.install.tree import tree_of
from marram.gitops.rendering import Renderer
from marram.gitops.root import Root
from marram.gitops.sync import counterpart
from marram.gitops.sync.cluster import Cluster
from marram.gitops.sync.controller import Controller
from marram.gitops.sync.definitions import (
    ADDON,
    API_VERSION,
    APPLICATION_SETS,
    APPLICATIONS,
    DEFINITIONS,
    NAMESPACE,
)
from marram.gitops.sync.placing import without_bookkeeping
from marram.gitops.sync.tracking import Ref, tracked
from marram.kube.objects import KubeError, Object, manifest

SERVE_SECONDS = 60


async def argo_cd_namespace(cluster: Cluster) -> str | None:
    workloads = [each for path in counterpart.CONTROLLERS for each in await cluster.items(path)]
    found = counterpart.running_argo_cd(workloads)
    return str(found["metadata"]["namespace"]) if found else None


async def has_sync_addon(cluster: Cluster) -> bool:
    return await cluster.find(Ref("apps", "Deployment", NAMESPACE, ADDON, "v1")) is not None


async def define_kinds(cluster: Cluster) -> None:
    """Makes what the cluster lacks of Argo CD's namespace and kinds."""
    for object in (manifest("v1", "Namespace", NAMESPACE), *DEFINITIONS):
        if await cluster.find(Ref.of(object)) is None:
            await cluster.put(object)
    kinds = [manifest(API_VERSION, each["spec"]["names"]["kind"], "") for each in DEFINITIONS]
    for _ in range(SERVE_SECONDS * 5):
        await cluster.discover()
        if all(cluster.serves(Ref.of(each)) for each in kinds):
            return
        await asyncio.sleep(0.2)
    raise KubeError(f"The cluster does not serve Argo CD's kinds after {SERVE_SECONDS} s.")


async def strangers(cluster: Cluster, root: Object) -> list[str]:
    """The applications that are no part of this root's tree."""
    objects = [*await cluster.items(APPLICATION_SETS), *await cluster.items(APPLICATIONS)]
    ours = {Ref.of(node.object) for _, node in tree_of(root, objects, []).walk()}
    return sorted(ref.name for ref in set(map(Ref.of, objects)) - ours)


async def apply_root(cluster: Cluster, root: Object, first: Root) -> Object:
    """A root whose project is among its own objects could never make it, so that goes first.

    What it renders is marked as its own, or a second install would leave it out of sync.
    """
    name, namespace = root["metadata"]["name"], root["metadata"]["namespace"]
    for each in filter(is_project, first.objects):
        if each["metadata"].get("name") == root["spec"].get("project"):
            project = without_bookkeeping(each)
            project["metadata"]["namespace"] = namespace
            await cluster.put(tracked(project, name, namespace))
    marked = tracked(root, name, namespace) if first.own else root
    return await cluster.put(without_bookkeeping(marked))


@asynccontextmanager
async def own_controller(cluster: Cluster, renderer: Renderer) -> AsyncIterator[None]:
    """Runs marram-sync's controller in this process, for a cluster that cannot run its pod."""
    with tempfile.TemporaryDirectory() as copies:
        task = asyncio.create_task(Controller(cluster, renderer, Path(copies)).run())
        try:
            yield
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
