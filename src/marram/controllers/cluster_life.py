"""The reconcilers that stop, start, snapshot and restore a cluster."""

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.reconciling import Reconciler
from marram.controllers.kube_clients import KubeClients


def cluster_life_reconcilers(
    database: Database, clients: KubeClients, blobs: Blobs
) -> list[Reconciler]:
    return []
