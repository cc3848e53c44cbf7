"""A pass that lasts as long as its watch of a cluster, so a quiet one costs next to nothing."""

from collections.abc import Awaitable, Callable

from marram.controllers.kube_clients import KubeClients
from marram.kube.mirror import RETRY_SECONDS, follow
from marram.kube.objects import KubeError, Object
from marram.reconcile.queue import Outcome


async def mirror_collection(
    clients: KubeClients,
    cluster_id: str,
    collection: str,
    subject: str,
    on_list: Callable[[list[Object]], Awaitable[None]],
    on_event: Callable[[Object, bool], Awaitable[None]],
) -> Outcome:
    """`on_event` hears of each changed object, and whether it is gone."""
    try:
        kube = clients.of(cluster_id)
        await follow(kube, collection, lambda listing: on_list(listing["items"]), on_event)
    except KubeError:
        return Outcome(f"its API server, to watch {subject}", RETRY_SECONDS)
    return Outcome(again_in=0)
