"""Every cloud-wide reconciler."""

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.idempotency import idempotency_expiry
from marram.cloud.reconciling import Reconciler
from marram.controllers.access_entries import node_access_expiry
from marram.controllers.addons import addon_controller
from marram.controllers.auto_scaling import auto_scaling_controller
from marram.controllers.clusters import cluster_controller
from marram.controllers.collector import collector
from marram.controllers.instances import instance_controller
from marram.controllers.kube_clients import Connect, KubeClients, connect_to_member
from marram.controllers.nodegroups import nodegroup_controller
from marram.controllers.nodes import node_mirror, node_removal


def controllers(
    database: Database, blobs: Blobs, connect: Connect = connect_to_member
) -> list[Reconciler]:
    clients = KubeClients(database, connect)
    return [
        collector(database),
        idempotency_expiry(database),
        instance_controller(database, blobs),
        auto_scaling_controller(database),
        cluster_controller(database, blobs, clients),
        addon_controller(database, clients),
        nodegroup_controller(database, blobs),
        node_mirror(database, clients),
        node_removal(database, clients),
        node_access_expiry(database),
    ]
