"""Stops a cluster's parts and starts them again, and says when they have all followed."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta

from marram.cloud.database import Database
from marram.cloud.ec2.instances import instance_state
from marram.cloud.eks.members import members_of
from marram.cloud.eks.records import Cluster, ClusterStatus
from marram.cloud.eks.snapshots import snapshots_of
from marram.cloud.eks.stopped_parts import (
    balancers_of,
    has_stopped,
    nodes_of,
    start_parts,
    stop_parts,
)
from marram.cloud.eks.stopping import ClusterStop, IncompleteStart
from marram.cloud.elb.observed import BalancerStatus
from marram.cloud.elb.records import LoadBalancer
from marram.cloud.placement import NoCapacity
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.controllers.kube_clients import KubeClients, is_serving
from marram.controllers.nodes import NODES
from marram.kube.objects import KubeError
from marram.reconcile.queue import SETTLED, Outcome

START_PATIENCE = timedelta(minutes=5)
"""Afterwards it counts as running, so that its groups replace the nodes that have not come back."""
POLL_SECONDS = 0.2


def stop_controller(database: Database, clients: KubeClients) -> Reconciler:
    async def reconcile(id: str) -> Outcome:
        tx = database.read()
        stop = tx.get(ClusterStop, id)
        ready: Mapping[str, datetime] = {}
        if stop and stop.phase == "starting" and is_serving(tx, id):
            with suppress(KubeError):
                ready = await _last_seen_ready(clients, id)
        return await database.transact(lambda tx: _advance(tx, id, ready))

    return Reconciler("cluster-stops", ClusterStop, reconcile)


async def _last_seen_ready(clients: KubeClients, id: str) -> dict[str, datetime]:
    """By name. A Node goes on saying what its kubelet last said before it was stopped."""
    return {
        node["metadata"]["name"]: datetime.fromisoformat(condition["lastHeartbeatTime"])
        for node in (await clients.of(id).get(NODES))["items"]
        for condition in node.get("status", {}).get("conditions", ())
        if (condition["type"], condition["status"]) == ("Ready", "True")
        and condition.get("lastHeartbeatTime")
    }


def _advance(tx: Transaction, id: str, ready: Mapping[str, datetime]) -> Outcome:
    stop = tx.get(ClusterStop, id)
    if stop is None or (cluster := tx.require(Cluster, id)).deleting:
        return SETTLED
    if stop.phase == "stopped":
        return SETTLED
    for snapshot in snapshots_of(tx, id):
        if snapshot.state == "pending":
            return _wait(tx, stop, f"the snapshot {snapshot.id} to be taken")
    return _stop(tx, cluster, stop) if stop.phase == "stopping" else _start(tx, stop, ready)


def _stop(tx: Transaction, cluster: Cluster, stop: ClusterStop) -> Outcome:
    stop = stop_parts(tx, cluster, stop)
    tx.update(tx.require(ClusterStatus, cluster.id), serving=False)
    if not all(has_stopped(tx, each) for each in members_of(tx, cluster.id)):
        return _wait(tx, stop, "its control plane to stop")
    if any(instance_state(tx, each) != "stopped" for each in nodes_of(tx, stop)):
        return _wait(tx, stop, "its nodes to stop")
    if any(tx.get(BalancerStatus, id) for id in stop.balancer_ids):
        return _wait(tx, stop, "its load balancers to stop")
    tx.update(stop, phase="stopped", waiting_for="")
    return SETTLED


def _start(tx: Transaction, stop: ClusterStop, ready: Mapping[str, datetime]) -> Outcome:
    try:
        stop = start_parts(tx, stop)
    except NoCapacity as lack:
        return _wait(tx, stop, f"capacity. {lack}")
    if stop.nodes_held:
        return _wait(tx, stop, "its restore")
    left = (stop.since + START_PATIENCE - now()).total_seconds()
    missing = _missing(tx, stop, ready)
    if missing and left > 0:
        return _wait(tx, stop, missing, POLL_SECONDS if is_serving(tx, stop.id) else left)
    if missing:
        problem = f"It waited {START_PATIENCE.seconds // 60} minutes for {missing}."
        tx.put(IncompleteStart(id=stop.id, owner=stop.owner, problem=problem))
    tx.delete(stop)
    return SETTLED


def _missing(tx: Transaction, stop: ClusterStop, ready: Mapping[str, datetime]) -> str | None:
    if not is_serving(tx, stop.id):
        return "its API server"
    for instance in nodes_of(tx, stop):
        if instance.hostname not in ready or ready[instance.hostname] < instance.started:
            return f"its node {instance.id} to be Ready"
    if any(not _is_active(tx, each) for each in balancers_of(tx, tx.require(Cluster, stop.id))):
        return "its load balancers"
    return None


def _is_active(tx: Transaction, balancer: LoadBalancer) -> bool:
    status = tx.get(BalancerStatus, balancer.id)
    return balancer.deleting or bool(status and status.active)


def _wait(tx: Transaction, stop: ClusterStop, cause: str, again_in: float | None = None) -> Outcome:
    tx.update(stop, waiting_for=cause)
    return Outcome(cause, again_in)
