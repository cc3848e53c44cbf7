"""Applies an add-on's manifests when they differ from those that its cluster last accepted."""

import hashlib
from collections.abc import Callable, Mapping
from datetime import timedelta

import msgspec

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.ec2.records import NetworkInterface
from marram.cloud.eks.addons import Addon, AddonStatus
from marram.cloud.eks.records import Cluster
from marram.cloud.installation import installation_of
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.controllers.kube_clients import KubeClients, is_serving
from marram.controllers.manifests import coredns, kube_proxy, vpc_cni
from marram.controllers.manifests.parts import Target
from marram.images.cache import Cache
from marram.kube.objects import KubeError, Object
from marram.reconcile.queue import SETTLED, Outcome

MANIFESTS: Mapping[str, Callable[[Target], list[Object]]] = {
    "vpc-cni": vpc_cni.manifests,
    "kube-proxy": kube_proxy.manifests,
    "coredns": coredns.manifests,
}

# A new API server is ready a moment before it has its namespaces and its range of Services.
EAGER_PERIOD = timedelta(seconds=30)
EAGER_RETRY_SECONDS = 0.1
RETRY_SECONDS = 5.0


def addon_reconcilers(
    database: Database, clients: KubeClients, blobs: Blobs, cache: Cache
) -> list[Reconciler]:
    async def reconcile(id: str) -> Outcome:
        tx = database.read()
        addon = tx.get(Addon, id)
        if addon is None or addon.deleting or not is_serving(tx, addon.cluster_id):
            return SETTLED
        objects = MANIFESTS[addon.name](_target(tx, addon))
        digest = hashlib.sha256(msgspec.json.encode(objects, order="sorted")).hexdigest()
        status = tx.get(AddonStatus, id) or AddonStatus(id=id, owner=addon.key)
        if status.applied == digest:
            return SETTLED
        try:
            await clients.of(addon.cluster_id).apply(objects)
        except KubeError as error:
            problem = str(error)
            await database.transact(lambda tx: tx.update(status, problem=problem))
            eager = now() < addon.created + EAGER_PERIOD
            delay = EAGER_RETRY_SECONDS if eager else RETRY_SECONDS
            return Outcome(f"the cluster to accept {addon.name}. {problem}", delay)
        await database.transact(lambda tx: tx.update(status, applied=digest, problem=None))
        return SETTLED

    return [Reconciler("addons", Addon, reconcile)]


def _target(tx: Transaction, addon: Addon) -> Target:
    cluster = tx.require(Cluster, addon.cluster_id)
    interface = tx.require(NetworkInterface, cluster.interface_id)
    return Target(
        addon.version,
        interface.address,
        cluster.dns_address,
        cluster.name,
        cluster.region,
        installation_of(tx).aws_ca_certificate,
    )
