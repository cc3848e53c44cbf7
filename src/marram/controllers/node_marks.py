"""Carries changes of a node group's labels and taints to its Nodes, and leaves others' alone."""

from marram.cloud.database import Database
from marram.cloud.eks.node_config import Marks, Taint
from marram.cloud.eks.nodes import Node, marks_due
from marram.cloud.reconciling import Reconciler
from marram.cloud.transaction import Transaction
from marram.controllers.kube_clients import KubeClients
from marram.controllers.nodes import NODES, RETRY_SECONDS
from marram.kube.objects import KubeError, Object
from marram.reconcile.queue import SETTLED, Outcome


def node_marking(database: Database, clients: KubeClients) -> Reconciler:
    async def reconcile(id: str) -> Outcome:
        tx = database.read()
        node = tx.get(Node, id)
        if node is None or node.deleting or not (due := marks_due(tx, node)):
            return SETTLED
        old, new = due
        path = f"{NODES}/{node.name}"
        try:
            client = clients.of(node.cluster_id)
            await client.patch(path, _changes(await client.get(path), old, new))
        except KubeError as error:
            return Outcome(f"the API server to change this Node. {error}", RETRY_SECONDS)
        await database.transact(lambda tx: _note(tx, node, new))
        return SETTLED

    return Reconciler("node-marking", Node, reconcile)


def _note(tx: Transaction, node: Node, marks: Marks) -> None:
    if current := tx.find(Node, uid=node.uid):
        tx.update(current, marks=marks)


def _changes(node: Object, old: Marks, new: Marks) -> Object:
    ours = {(taint.key, taint.kubernetes_effect) for taint in (*old.taints, *new.taints)}
    present = node["spec"].get("taints") or []
    others = [taint for taint in present if (taint["key"], taint["effect"]) not in ours]
    return {
        "metadata": {
            # Taints are replaced as a whole, so the patch must fail if they have changed.
            "resourceVersion": node["metadata"]["resourceVersion"],
            "labels": dict.fromkeys(old.labels) | new.labels,
        },
        "spec": {"taints": [*others, *map(_taint, new.taints)]},
    }


def _taint(taint: Taint) -> Object:
    return {"key": taint.key, "value": taint.value or "", "effect": taint.kubernetes_effect}
