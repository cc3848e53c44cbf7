"""The reconcilers behind a cluster's upgrades, insights and certificates."""

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.reconciling import Reconciler
from marram.controllers.kube_clients import KubeClients


def upgrade_reconcilers(database: Database, clients: KubeClients, blobs: Blobs) -> list[Reconciler]:
    return []
