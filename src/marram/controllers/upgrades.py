"""The reconcilers behind a cluster's upgrades, insights and certificates."""

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.reconciling import Reconciler
from marram.controllers.insights import insights_controller
from marram.controllers.kube_clients import KubeClients
from marram.controllers.kubelet_certificates import kubelet_certificate_approval
from marram.controllers.version_changes import version_change_controller


def upgrade_reconcilers(database: Database, clients: KubeClients, blobs: Blobs) -> list[Reconciler]:
    return [
        version_change_controller(database, clients, blobs),
        insights_controller(database, clients),
        kubelet_certificate_approval(database, clients),
    ]
