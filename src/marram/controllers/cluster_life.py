"""The reconcilers that stop, start, snapshot and restore a cluster."""

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.reconciling import Reconciler
from marram.controllers.cluster_restores import restore_controller
from marram.controllers.cluster_snapshots import snapshot_controller, snapshot_schedule
from marram.controllers.cluster_stops import stop_controller
from marram.controllers.kube_clients import KubeClients


def cluster_life_reconcilers(
    database: Database, clients: KubeClients, blobs: Blobs
) -> list[Reconciler]:
    return [
        stop_controller(database, clients),
        snapshot_controller(database),
        snapshot_schedule(database),
        restore_controller(database, clients),
    ]
