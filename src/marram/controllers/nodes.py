"""Mirrors each cluster's Node objects into records, and deletes those whose instance is gone."""

import re
from typing import TYPE_CHECKING

from marram.cloud.database import Database
from marram.cloud.ec2.records import Instance
from marram.cloud.eks.nodes import Node, node_id
from marram.cloud.eks.records import Cluster
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.controllers.kube_clients import KubeClients, is_serving
from marram.controllers.mirroring import mirror_collection
from marram.controllers.node_pods import is_ready, place_of
from marram.kube.objects import KubeError, Object
from marram.reconcile.queue import SETTLED, Outcome

if TYPE_CHECKING:
    from marram.kube.client import KubeClient

NODES = "/api/v1/nodes"
RETRY_SECONDS = 1.0
EXCLUDING_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"

_PROVIDER_ID = re.compile(r"aws:///[^/]*/(i-[0-9a-f]{8,17})")


def instance_id_of(node: Object) -> str | None:
    """Nodes that name no instance are someone else's, and are left alone."""
    provider = _PROVIDER_ID.fullmatch(node.get("spec", {}).get("providerID", ""))
    return provider[1] if provider else None


def node_mirror(database: Database, clients: KubeClients) -> Reconciler:
    async def reconcile(id: str) -> Outcome:
        if not is_serving(database.read(), id):
            return SETTLED
        return await mirror_collection(
            clients,
            id,
            NODES,
            "its Nodes",
            lambda nodes: database.transact(lambda tx: _mirror_all(tx, id, nodes)),
            lambda node, gone: database.transact(
                lambda tx: (_forget if gone else _mirror)(tx, id, node)
            ),
        )

    return Reconciler("node-mirror", Cluster, reconcile)


def node_removal(database: Database, clients: KubeClients) -> Reconciler:
    async def reconcile(id: str) -> Outcome:
        tx = database.read()
        node = tx.get(Node, id)
        if node is None or node.deleting:
            return SETTLED
        instance = tx.get(Instance, node.instance_id)
        if instance and not instance.terminated:
            return SETTLED
        if not is_serving(tx, node.cluster_id):
            await database.transact(lambda tx: _release_group(tx, id))
            return Outcome("its API server, to delete this Node")
        try:
            await _bury(clients.of(node.cluster_id), node)
        except KubeError as error:
            await database.transact(lambda tx: _release_group(tx, id))
            return Outcome(f"the API server to delete this Node. {error}", RETRY_SECONDS)
        await database.transact(lambda tx: _drop(tx, node))
        return SETTLED

    return Reconciler("node-removal", Node, reconcile)


async def _bury(kube: "KubeClient", node: Node) -> None:
    """Left alone, Kubernetes keeps a dead node's pods for a minute, and their volumes for six."""
    path = f"{NODES}/{node.name}"
    unmounted = {"metadata": {"uid": node.uid}, "status": {"volumesInUse": None}}
    try:
        await kube.patch(f"{path}/status", unmounted)
    except KubeError as error:
        if error.status in (404, 409, 422):  # It is gone, or another has its name.
            return
        raise
    # The Node goes first, or the pods' replacements could be scheduled onto it.
    await kube.delete(path, node.uid)
    pods = await kube.get(f"/api/v1/pods?fieldSelector=spec.nodeName={node.name}")
    for pod in pods["items"]:
        await kube.delete(place_of(pod), pod["metadata"]["uid"], at_once=True)


def _drop(tx: Transaction, node: Node) -> None:
    if tx.find(Node, uid=node.uid):
        tx.delete(node)


def _release_group(tx: Transaction, id: str) -> None:
    """A broken cluster must not keep its node groups, and so itself, from being deleted."""
    if node := tx.get(Node, id):
        tx.update(node, group_key=None)


def _mirror_all(tx: Transaction, cluster_id: str, objects: list[Object]) -> None:
    present = {object["metadata"]["uid"] for object in objects}
    for node in tx.all(Node, cluster_id=cluster_id):
        if node.uid not in present:
            tx.delete(node)
    for object in objects:
        _mirror(tx, cluster_id, object)


def _forget(tx: Transaction, cluster_id: str, object: Object) -> None:
    if node := tx.get(Node, node_id(cluster_id, object["metadata"]["name"])):
        tx.delete(node)


def _mirror(tx: Transaction, cluster_id: str, object: Object) -> None:
    cluster, instance_id = tx.get(Cluster, cluster_id), instance_id_of(object)
    if cluster is None or cluster.deleting or instance_id is None:
        return
    name = object["metadata"]["name"]
    ready = is_ready(object)
    takes_traffic = EXCLUDING_LABEL not in object["metadata"].get("labels", {})
    version = object.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", "")
    if node := tx.get(Node, node_id(cluster_id, name)):
        tx.update(
            node,
            ready=ready,
            has_been_ready=node.has_been_ready or ready,
            first_ready=now() if ready and not node.has_been_ready else node.first_ready,
            takes_traffic=takes_traffic,
            kubelet_version=version,
        )
        return
    instance = tx.get(Instance, instance_id)
    # Anyone in a cluster can write a providerID, so it alone may not hold up a group's deletion.
    own = instance is not None and instance.hostname == name and instance.account == cluster.account
    tx.put(
        Node(
            id=node_id(cluster_id, name),
            owner=cluster.key,
            cluster_id=cluster_id,
            name=name,
            uid=object["metadata"]["uid"],
            instance_id=instance_id,
            ready=ready,
            has_been_ready=ready,
            first_ready=now() if ready else None,
            takes_traffic=takes_traffic,
            kubelet_version=version,
            group_key=instance.group_key if instance and own and not instance.terminated else None,
        )
    )
