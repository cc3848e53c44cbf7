"""Lets go of a group's dead instances, so that it replaces them.

An ailment counts only for as long as this very service has seen it, with the cluster's API server
answering throughout. So these clocks are kept in memory on purpose: an absence of either starts
them again. Nodes that only fall silent go one at a time, the youngest first. A fault that they all
share then costs one node, since its successor has it too.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta

from marram.cloud.autoscaling.activities import failed_launches, interrupt_activity
from marram.cloud.autoscaling.departures import departures_of, retire
from marram.cloud.autoscaling.records import AutoScalingGroup
from marram.cloud.autoscaling.scaling import staying
from marram.cloud.database import Database
from marram.cloud.ec2.records import Instance, Machine
from marram.cloud.eks.nodegroups import JOIN_PATIENCE, Nodegroup, NodegroupStatus
from marram.cloud.eks.nodes import nodes_of, ready_instances
from marram.cloud.eks.stopping import is_stopped
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.controllers.kube_clients import KubeClients, is_serving
from marram.kube.objects import KubeError
from marram.reconcile.queue import SETTLED, Outcome

DEATH_PATIENCE = timedelta(seconds=1)
"""A host that goes down may end its machines a moment before it ends the service."""
START_PATIENCE = timedelta(seconds=10)
"""For a new machine that fails to start. It doubles with each that is given up in a row."""
MOST_DOUBLINGS = 5
READY_PATIENCE = timedelta(minutes=1)
ABSENCE_PATIENCE = 2 * JOIN_PATIENCE
"""For a node that was never Ready. It may be running its user data, or waiting for a CNI."""


@dataclass(frozen=True)
class Ailment:
    instance_id: str
    patience: timedelta
    cause: str


def node_health(database: Database, clients: KubeClients) -> Reconciler:
    seen: dict[str, dict[tuple[str, timedelta], datetime]] = {}

    async def reconcile(id: str) -> Outcome:
        before = seen.pop(id, {})
        if not (ailments := ailments_of(database.read(), id)):
            return SETTLED
        since = {(each.instance_id, each.patience): now() for each in ailments}
        seen[id] = since = {key: before.get(key, time) for key, time in since.items()}
        due = {each: since[each.instance_id, each.patience] + each.patience for each in ailments}
        first = min(due, key=due.__getitem__)
        if (left := (due[first] - now()).total_seconds()) > 0:
            awaited = f"{first.instance_id} to recover, or to be replaced. {first.cause}"
            return Outcome(awaited if first.patience != ABSENCE_PATIENCE else "", left)
        try:
            await clients.of(database.read().require(Nodegroup, id).cluster_id).check_ready()
        except KubeError as error:
            del seen[id]
            return Outcome(f"its API server, before it replaces a node. {error}", 0)
        await database.transact(lambda tx: _give_up(tx, id, first))
        return Outcome(again_in=0)

    return Reconciler("node-health", AutoScalingGroup, reconcile)


def ailments_of(tx: Transaction, id: str) -> list[Ailment]:
    scaling, group, status = (
        tx.get(AutoScalingGroup, id),
        tx.get(Nodegroup, id),
        tx.get(NodegroupStatus, id),
    )
    if (
        not (scaling and group)
        or group.deleting
        or (status and status.state == "CREATE_FAILED")
        or not scaling.allows("HealthCheck", "ReplaceUnhealthy", "Terminate")
        or not is_serving(tx, group.cluster_id)
        or is_stopped(tx, group.cluster_id)
    ):
        return []
    nodes, ready = nodes_of(tx, scaling), ready_instances(tx, scaling)
    idle = [i for i in staying(tx, scaling) if i.desired == "running" and i.id not in ready]
    calm = not any(each.reason == "unhealthy" for each in departures_of(tx, scaling))
    ailments = []
    for instance in idle:
        machine, joined = tx.get(Machine, instance.id), instance.id in nodes
        if machine and machine.dead and joined:
            ailments.append(Ailment(instance.id, DEATH_PATIENCE, "Its machine died."))
        elif machine and machine.problem and not joined:
            failures = sum(each.created < instance.created for each in failed_launches(tx, scaling))
            patience = START_PATIENCE * 2 ** min(failures, MOST_DOUBLINGS)
            ailments.append(Ailment(instance.id, patience, f"It did not start: {machine.problem}"))
        elif instance is idle[-1] and calm and group.repairs:
            if joined and nodes[instance.id].has_been_ready:
                ailments.append(Ailment(instance.id, READY_PATIENCE, "Its Node is not Ready."))
            else:
                ailments.append(Ailment(instance.id, ABSENCE_PATIENCE, "It has no Ready Node."))
    return ailments


def _give_up(tx: Transaction, id: str, ailment: Ailment) -> None:
    if ailment in ailments_of(tx, id):
        interrupt_activity(tx, ailment.instance_id, "Failed", ailment.cause)
        instance = tx.require(Instance, ailment.instance_id)
        retire(tx, tx.require(AutoScalingGroup, id), instance, "unhealthy", ailment.cause)
