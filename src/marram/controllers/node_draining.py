"""Cordons a superseded node, evicts its pods within their budgets, and then terminates it."""

from marram.cloud.database import Database
from marram.cloud.ec2.instances import terminate
from marram.cloud.ec2.records import Instance
from marram.cloud.eks.nodes import Node
from marram.cloud.reconciling import Reconciler
from marram.cloud.transaction import Transaction
from marram.controllers.kube_clients import KubeClients
from marram.controllers.nodes import NODES, RETRY_SECONDS
from marram.kube.objects import KubeError, Object
from marram.reconcile.queue import SETTLED, Outcome


def node_draining(database: Database, clients: KubeClients) -> Reconciler:
    async def drain(node: Node) -> str | None:
        """Returns what is still in the way."""
        client = clients.of(node.cluster_id)
        await client.patch(f"{NODES}/{node.name}", {"spec": {"unschedulable": True}})
        pods = await client.get(f"/api/v1/pods?fieldSelector=spec.nodeName={node.name}")
        staying, refused = [], []
        for pod in filter(_must_move, pods["items"]):
            namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
            staying.append(f"The pod {namespace}/{name} has not stopped.")
            try:
                if not pod["metadata"].get("deletionTimestamp"):
                    await client.evict(namespace, name)
            except KubeError as error:
                refused.append(str(error))
        return next(iter(refused + staying), None)

    async def reconcile(id: str) -> Outcome:
        tx = database.read()
        node = tx.get(Node, id)
        if node is None or not node.draining:
            return SETTLED
        instance = tx.get(Instance, node.instance_id)
        if instance is None or instance.desired == "terminated":
            return SETTLED
        try:
            obstacle = await drain(node)
        except KubeError as error:
            obstacle = str(error)
        await database.transact(lambda tx: _conclude(tx, node, obstacle))
        return Outcome(f"its pods to leave. {obstacle}", RETRY_SECONDS) if obstacle else SETTLED

    return Reconciler("node-draining", Node, reconcile)


def _must_move(pod: Object) -> bool:
    """The pods of a DaemonSet, and a kubelet's static ones, go with their node."""
    owners = {owner["kind"] for owner in pod["metadata"].get("ownerReferences", ())}
    ended = pod["status"].get("phase") in ("Succeeded", "Failed")
    return not ended and owners.isdisjoint({"DaemonSet", "Node"})


def _conclude(tx: Transaction, node: Node, obstacle: str | None) -> None:
    if current := tx.find(Node, uid=node.uid):
        tx.update(current, drain_obstacle=obstacle)
        if obstacle is None:
            terminate(tx, tx.require(Instance, node.instance_id))
