"""The reconcilers behind a managed node group."""

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.reconciling import Reconciler
from marram.controllers.auto_scaling import auto_scaling_controller, target_registration
from marram.controllers.kube_clients import KubeClients
from marram.controllers.node_draining import node_draining
from marram.controllers.node_health import node_health
from marram.controllers.node_marks import node_marking
from marram.controllers.nodegroups import nodegroup_controller
from marram.controllers.nodes import node_mirror, node_removal


def node_reconcilers(database: Database, clients: KubeClients, blobs: Blobs) -> list[Reconciler]:
    return [
        auto_scaling_controller(database),
        target_registration(database),
        nodegroup_controller(database, blobs),
        node_health(database, clients),
        node_mirror(database, clients),
        node_marking(database, clients),
        node_draining(database, clients),
        node_removal(database, clients),
    ]
