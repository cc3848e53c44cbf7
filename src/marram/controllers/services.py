"""Gives a plain LoadBalancer Service its address, as the cloud provider does on EKS."""

from contextlib import aclosing
from functools import partial

import msgspec

from marram.cloud.database import Database
from marram.cloud.eks.records import Cluster
from marram.cloud.eks.service_balancers import balance, close_rules
from marram.cloud.eks.services import BalancedService, read_service
from marram.cloud.elb.observed import BalancerStatus
from marram.cloud.reconciling import Reconciler
from marram.cloud.transaction import Transaction
from marram.controllers.kube_clients import KubeClients, is_serving
from marram.kube.events import Events
from marram.kube.objects import KubeError, Object, manifest, path_of
from marram.reconcile.queue import SETTLED, Outcome
from marram.wire.errors import AwsError

SERVICES = "/api/v1/services?fieldSelector=spec.type=LoadBalancer"
RETRY_SECONDS = 1.0


def service_reconcilers(database: Database, clients: KubeClients) -> list[Reconciler]:
    return [
        Reconciler("service-mirror", Cluster, partial(_follow, database, clients)),
        Reconciler("services", BalancedService, partial(_serve, database, clients)),
    ]


async def _follow(database: Database, clients: KubeClients, id: str) -> Outcome:
    """A pass lasts as long as its watch."""
    if not is_serving(database.read(), id):
        return SETTLED
    try:
        listing = await clients.of(id).get(SERVICES)
        await database.transact(lambda tx: _mirror_all(tx, id, listing["items"]))
        since = listing["metadata"]["resourceVersion"]
        async with aclosing(clients.of(id).watch(SERVICES, since)) as changes:
            async for change, object in changes:
                gone = change == "DELETED"
                await database.transact(partial(_mirror, cluster_id=id, object=object, gone=gone))
    except KubeError:
        return Outcome("its API server, to watch its Services", RETRY_SECONDS)
    return Outcome(again_in=0)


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
        if seen and seen.internal == known.internal:
            seen = msgspec.structs.replace(
                seen, id=known.id, created=known.created, told=known.told
            )
        else:
            # A load balancer cannot change its scheme, so that takes another record.
            tx.update(known, deleting=True)
    if seen:
        tx.put(seen)


async def _serve(database: Database, clients: KubeClients, id: str) -> Outcome:
    try:
        hostname, obstacle = await database.transact(lambda tx: _advance(tx, id))
    except AwsError as error:
        hostname, obstacle = None, error.message
    tx = database.read()
    service = tx.get(BalancedService, id)
    if service is None or service.deleting or not is_serving(tx, service.cluster_id):
        return SETTLED
    try:
        await _report(database, clients, service, hostname, obstacle)
    except KubeError as error:
        return Outcome(f"its API server. {error}", RETRY_SECONDS)
    return Outcome(f"a load balancer. {obstacle}") if obstacle else SETTLED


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


async def _report(
    database: Database,
    clients: KubeClients,
    service: BalancedService,
    hostname: str | None,
    obstacle: str | None,
) -> None:
    kube = clients.of(service.cluster_id)
    object = manifest("v1", "Service", service.name, service.namespace)
    object["metadata"]["uid"] = service.uid
    if hostname and hostname != service.hostname:
        status = {"loadBalancer": {"ingress": [{"hostname": hostname}]}}
        await kube.patch(f"{path_of(object)}/status", object | {"status": status})
    warnings = {
        f"{key} has no effect without the aws-load-balancer-controller add-on.": "Unsupported"
        for key in service.ignored
    } | ({obstacle: "SyncLoadBalancerFailed"} if obstacle else {})
    for message, reason in warnings.items():
        if message not in service.told:
            await Events(kube, "service-controller").warn(object, reason, message)

    def remember(tx: Transaction) -> None:
        if current := tx.get(BalancedService, service.id):
            tx.update(current, told=tuple(warnings))

    await database.transact(remember)
