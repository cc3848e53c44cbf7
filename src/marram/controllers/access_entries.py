"""Takes a node role's access to a cluster away with the last node group that has the role."""

from marram.cloud.database import Database
from marram.cloud.eks.access import AccessEntry
from marram.cloud.eks.nodegroups import Nodegroup
from marram.cloud.reconciling import Reconciler, transacting
from marram.cloud.transaction import Transaction
from marram.controllers.aws_auth import auth_map_mirror, node_role_mapping
from marram.controllers.kube_clients import KubeClients
from marram.reconcile.queue import SETTLED, Outcome


def access_reconcilers(database: Database, clients: KubeClients) -> list[Reconciler]:
    return [
        transacting(database, "node-access", AccessEntry, _expire),
        auth_map_mirror(database, clients),
        node_role_mapping(database, clients),
    ]


def _expire(tx: Transaction, id: str) -> Outcome:
    entry = tx.get(AccessEntry, id)
    if (
        entry
        and entry.for_nodegroups
        and not tx.find(Nodegroup, cluster_id=entry.cluster_id, role_arn=entry.principal_arn)
    ):
        tx.delete(entry)
    return SETTLED
