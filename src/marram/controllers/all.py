"""Every cloud-wide reconciler."""

from marram.blobs.folder import Blobs
from marram.cloud.acm.issuing import certificate_renewal
from marram.cloud.database import Database
from marram.cloud.idempotency import idempotency_expiry
from marram.cloud.reconciling import Reconciler
from marram.controllers.access_entries import access_reconcilers
from marram.controllers.addons import addon_reconcilers
from marram.controllers.cluster_life import cluster_life_reconcilers
from marram.controllers.cluster_updates import cluster_update_controller
from marram.controllers.clusters import cluster_controller
from marram.controllers.collector import collector
from marram.controllers.instances import instance_controller
from marram.controllers.kube_clients import KubeClients
from marram.controllers.leftovers import blocked_teardowns
from marram.controllers.load_balancing import load_balancing_reconcilers
from marram.controllers.nat_gateways import nat_reconcilers
from marram.controllers.node_reconcilers import node_reconcilers
from marram.controllers.registry import registry_reconcilers
from marram.controllers.retention import retention_reconcilers
from marram.controllers.services import service_reconcilers
from marram.controllers.upgrades import upgrade_reconcilers
from marram.controllers.volumes import volume_reconcilers
from marram.controllers.workload_identity import identity_reconcilers
from marram.images.cache import Cache


def controllers(
    database: Database, clients: KubeClients, blobs: Blobs, cache: Cache
) -> list[Reconciler]:
    return [
        collector(database),
        certificate_renewal(database),
        idempotency_expiry(database),
        instance_controller(database, blobs),
        cluster_controller(database, blobs, clients),
        cluster_update_controller(database, clients),
        *upgrade_reconcilers(database, clients, blobs),
        *cluster_life_reconcilers(database, clients, blobs),
        *blocked_teardowns(database),
        *nat_reconcilers(database),
        *load_balancing_reconcilers(database),
        *volume_reconcilers(database),
        *registry_reconcilers(database, blobs),
        *retention_reconcilers(database, blobs),
        *node_reconcilers(database, clients, blobs),
        *service_reconcilers(database, clients),
        *addon_reconcilers(database, clients, blobs, cache),
        *access_reconcilers(database, clients),
        *identity_reconcilers(database, clients),
    ]
