"""Gives a plain LoadBalancer Service its address, as the cloud provider does on EKS."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import msgspec

from marram.cloud.database import Database
from marram.cloud.eks.records import Cluster
from marram.cloud.eks.service_balancers import balance, balancer_of_service, close_rules
from marram.cloud.eks.services import BalancedService, read_service
from marram.cloud.elb.observed import BalancerStatus
from marram.cloud.reconciling import Reconciler
from marram.cloud.transaction import Transaction
from marram.controllers.kube_clients import KubeClients, is_serving
from marram.controllers.leftovers import late_adoption
from marram.controllers.mirroring import mirror_collection
from marram.kube.events import REPEAT_SECONDS, Events
from marram.kube.objects import KubeError, Object, manifest, path_of
from marram.reconcile.queue import SETTLED, Outcome
from marram.wire.errors import AwsError

if TYPE_CHECKING:
    from marram.kube.client import KubeClient

SERVICES = "/api/v1/services?fieldSelector=spec.type=LoadBalancer"
RETRY_SECONDS = 1.0

EventsOf = Callable[["KubeClient"], Events]


def service_reconcilers(database: Database, clients: KubeClients) -> list[Reconciler]:
    # Each remembers what it has said.
    events_of = lru_cache(partial(Events, component="service-controller"))
    return [
        Reconciler("service-mirror", Cluster, partial(_follow, database, clients)),
        Reconciler("services", BalancedService, partial(_serve, database, clients, events_of)),
        late_adoption(database),
    ]


async def _follow(database: Database, clients: KubeClients, id: str) -> Outcome:
    if not is_serving(database.read(), id):
        return SETTLED
    return await mirror_collection(
        clients,
        id,
        SERVICES,
        "its Services",
        lambda objects: database.transact(lambda tx: _mirror_all(tx, id, objects)),
        lambda object, gone: database.transact(lambda tx: _mirror(tx, id, object, gone)),
    )


def _mirror_all(tx: Transaction, cluster_id: str, objects: list[Object]) -> None:
    present = {object["metadata"]["uid"] for object in objects}
    for service in tx.all(BalancedService, cluster_id=cluster_id):
        if service.uid not in present:
            tx.update(service, deleting=True)
    for object in objects:
        _mirror(tx, cluster_id, object, gone=False)


def _mirror(tx: Transaction, cluster_id: str, object: Object, gone: bool) -> None:
    cluster = tx.get(Cluster, cluster_id)
    if cluster is None or cluster.deleting:
        return
    seen = None if gone else read_service(cluster, object)
    uid = object["metadata"]["uid"]
    for known in tx.all(BalancedService, cluster_id=cluster_id, uid=uid, deleting=False):
        if seen and (seen.fault or seen.internal == known.internal):
            seen = msgspec.structs.replace(
                seen, id=known.id, created=known.created, internal=known.internal
            )
        else:
            # A load balancer cannot change its scheme, so that takes another record.
            tx.update(known, deleting=True)
    if seen:
        tx.put(seen)


async def _serve(database: Database, clients: KubeClients, events_of: EventsOf, id: str) -> Outcome:
    try:
        hostname, obstacle = await database.transact(lambda tx: _advance(tx, id))
    except AwsError as error:
        hostname, obstacle = None, error.message
    tx = database.read()
    service = tx.get(BalancedService, id)
    if service is None or service.deleting or not is_serving(tx, service.cluster_id):
        return SETTLED
    balancer = balancer_of_service(tx, service)
    if balancer and service.hostname == balancer.dns_name:
        hostname = balancer.dns_name
    warnings = [
        ("Unsupported", f"The annotation {key} has no effect on a plain Service.")
        for key in service.ignored
    ] + ([("SyncLoadBalancerFailed", obstacle)] if obstacle else [])
    try:
        kube, object = clients.of(service.cluster_id), _reference_to(service)
        if hostname != service.hostname:
            status = {"loadBalancer": {"ingress": [{"hostname": hostname}] if hostname else None}}
            await kube.patch(f"{path_of(object)}/status", object | {"status": status})
    except KubeError as error:
        return Outcome(f"its API server. {error}", RETRY_SECONDS)
    for reason, message in warnings:
        await events_of(kube).warn(object, reason, message)
    # Kubernetes forgets an event after an hour.
    again_in = REPEAT_SECONDS if warnings else None
    return Outcome(f"a load balancer. {obstacle}" if obstacle else "", again_in)


def _advance(tx: Transaction, id: str) -> tuple[str | None, str | None]:
    """The name of its load balancer once that serves, and whatever is in the way."""
    service = tx.get(BalancedService, id)
    if service is None:
        return None, None
    if service.deleting or tx.require(Cluster, service.cluster_id).deleting:
        close_rules(tx, service)
        return None, None
    balancer = balance(tx, service)
    status = tx.get(BalancerStatus, balancer.id) or BalancerStatus(id=balancer.id)
    return balancer.dns_name if status.active else None, status.problem


def _reference_to(service: BalancedService) -> Object:
    object = manifest("v1", "Service", service.name, service.namespace)
    object["metadata"]["uid"] = service.uid
    return object
