"""Follows a tree until it is up, or can come no further."""

import asyncio
import time
from collections.abc import Callable

from marram.gitops.install.tree import REFRESH, Node, has_failed, is_automated, tree_of
from marram.gitops.sync.cluster import Cluster, is_refusal, several
from marram.gitops.sync.definitions import APPLICATION_SETS, APPLICATIONS, GROUP
from marram.gitops.sync.operation import AUTOMATED_RETRIES
from marram.gitops.sync.tracking import Ref
from marram.kube.objects import KubeError, Object, path_of

LOOK_SECONDS = 1.0
WARNINGS = "/api/v1/events?fieldSelector=type=Warning"


async def follow(
    cluster: Cluster, root: Object, seconds: float, show: Callable[[Node], None]
) -> Node:
    """A status counts only once it answers a refresh that was asked of its present spec."""
    deadline = time.monotonic() + seconds
    asked: dict[Ref, Object] = {}
    doubted = False
    while True:
        try:
            tree = await _look(cluster, root)
            nodes = [node for _, node in tree.walk()]
            stale = [n for n in nodes if asked.get(Ref.of(n.object)) != n.object["spec"]]
            await several(_ask(cluster, each, root, asked) for each in stale)
        except KubeError as error:
            if (is_refusal(error) and error.status != 404) or time.monotonic() > deadline:
                raise
        else:
            show(tree)
            states = {each.state for each in nodes}
            if states == {"up"} or time.monotonic() > deadline:
                return tree
            if "coming" not in states:
                if doubted:
                    return tree
                # What one lacked, such as its project, may have come with the last of the others.
                asked |= {Ref.of(each.object): {} for each in nodes if each.state == "failed"}
                doubted = True
        await asyncio.sleep(LOOK_SECONDS)


async def _look(cluster: Cluster, root: Object) -> Node:
    sets = []
    if cluster.serves(Ref(GROUP, "ApplicationSet", "", "", "v1alpha1")):
        sets = await cluster.items(APPLICATION_SETS)
    objects = [*sets, *await cluster.items(APPLICATIONS)]
    return tree_of(root, objects, await cluster.items(WARNINGS))


async def _ask(cluster: Cluster, node: Node, root: Object, asked: dict[Ref, Object]) -> None:
    """Also syncs what no policy would: a root that is not automated, and what failed before."""
    object, ref = node.object, Ref.of(node.object)
    is_set = ref.kind == "ApplicationSet"
    changes: Object = {
        "metadata": {"annotations": {REFRESH[ref.kind]: "true" if is_set else "normal"}}
    }
    wanted = has_failed(object) if is_automated(object) else ref == Ref.of(root)
    if wanted and ref not in asked and not object.get("operation"):
        policy = object["spec"].get("syncPolicy") or {}
        changes["operation"] = {
            "initiatedBy": {"username": "marram platform install"},
            "retry": policy.get("retry") or {"limit": AUTOMATED_RETRIES},
            "sync": {
                "prune": bool((policy.get("automated") or {}).get("prune")),
                "syncOptions": policy.get("syncOptions") or [],
            },
        }
    try:
        await cluster.patch(path_of(object), changes)
    except KubeError as error:
        if error.status != 404:  # pruned since the look
            raise
    asked[ref], node.state = object["spec"], "coming"
