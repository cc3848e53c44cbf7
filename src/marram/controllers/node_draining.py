"""Cordons a node that its group lets go, drains it and terminates it, or takes it back."""

from datetime import datetime, timedelta
from functools import partial
from typing import Any

from marram.cloud.autoscaling.records import AutoScalingGroup, Departure
from marram.cloud.autoscaling.scaling import is_outdated
from marram.cloud.database import Database
from marram.cloud.ec2.instances import terminate
from marram.cloud.ec2.records import Instance
from marram.cloud.eks.nodegroups import ROUND_PATIENCE, Nodegroup
from marram.cloud.eks.nodes import Node, group_of, ready_instances
from marram.cloud.eks.stopping import is_stopped
from marram.cloud.eks.updates import updates_in_progress
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.controllers.kube_clients import KubeClients
from marram.controllers.node_drain_steps import STEPS, Drain, Wait, position
from marram.controllers.nodes import EXCLUDING_LABEL, NODES
from marram.kube.objects import KubeError
from marram.reconcile.queue import SETTLED, Outcome

EAGER_POLL_SECONDS = 0.5
POLL_SECONDS = 2.0
EAGER_PERIOD = timedelta(seconds=30)


def node_draining(database: Database, clients: KubeClients) -> Reconciler:
    return Reconciler("node-draining", Node, _Draining(database, clients).reconcile)


class _Draining:
    def __init__(self, database: Database, clients: KubeClients) -> None:
        self._database = database
        self._clients = clients

    async def reconcile(self, id: str) -> Outcome:
        tx = self._database.read()
        node = tx.get(Node, id)
        if node is None or not (group := group_of(tx, node)):
            return SETTLED
        instance = tx.get(Instance, node.instance_id)
        if instance is None or instance.desired != "running" or is_stopped(tx, node.cluster_id):
            return SETTLED
        if departure := tx.get(Departure, instance.id):
            return await self._drain(node, group, departure)
        try:
            superseded = _is_superseded(tx, group, instance)
            if superseded and not node.draining:
                await self._cordon(node)
            elif node.draining and not superseded:
                await self._uncordon(node)
        except KubeError as error:
            return Outcome(f"the API server to change this Node. {error}", POLL_SECONDS)
        return SETTLED

    async def _drain(self, node: Node, group: Nodegroup, departure: Departure) -> Outcome:
        wait = None
        if departure.deadline is None or now() < departure.deadline:
            try:
                wait = await self._advance(node, group, departure)
            except KubeError as error:
                # A broken cluster must not hold up what was asked for regardless.
                if not (group.forced or group.deleting):
                    wait = Wait(f"the API server. {error}", blocked=True)
        await self._database.transact(partial(_conclude, node=node, seen=departure, wait=wait))
        if wait is None:
            return SETTLED
        eager = now() < departure.progressed + EAGER_PERIOD
        return Outcome(wait.what, EAGER_POLL_SECONDS if eager else POLL_SECONDS)

    async def _advance(self, node: Node, group: Nodegroup, departure: Departure) -> Wait | None:
        cordoned = departure.cordoned or await self._begin(node, group, departure)
        tx = self._database.read()
        drain = Drain(
            self._database,
            self._clients.of(node.cluster_id),
            node,
            departure,
            cordoned,
            forced=group.forced or (group.deleting and not _has_lasting_node(tx, node.cluster_id)),
            succeeded=departure.reason == "outdated" and group.update_config.strategy != "MINIMAL",
        )
        for step in STEPS[position(departure) :]:
            resumed = step.name == departure.step
            drain.stalled = now() - departure.progressed if resumed else timedelta()
            if step.patience and drain.stalled >= step.patience:
                continue
            if wait := await step.run(drain):
                if drain.evicted or not resumed:
                    await self._note(departure, step=step.name, progressed=now())
                return wait
        return None

    async def _begin(self, node: Node, group: Nodegroup, departure: Departure) -> datetime:
        await self._cordon(node)
        await self._database.transact(lambda tx: _allow_time(tx, group))
        await self._note(departure, cordoned=(cordoned := now()))
        return cordoned

    async def _note(self, departure: Departure, **changes: Any) -> None:
        def write(tx: Transaction) -> None:
            if current := _same(tx, departure):
                tx.update(current, **changes)

        await self._database.transact(write)

    async def _cordon(self, node: Node) -> None:
        await self._database.transact(lambda tx: _change(tx, node, draining=True))
        changes = {"spec": {"unschedulable": True}}
        await self._clients.of(node.cluster_id).patch(f"{NODES}/{node.name}", changes)

    async def _uncordon(self, node: Node) -> None:
        await self._database.transact(lambda tx: _change(tx, node, drain_obstacle=None))
        changes = {"metadata": {"labels": {EXCLUDING_LABEL: None}}, "spec": {"unschedulable": None}}
        await self._clients.of(node.cluster_id).patch(f"{NODES}/{node.name}", changes)
        await self._database.transact(lambda tx: _change(tx, node, draining=False))


def _is_superseded(tx: Transaction, group: Nodegroup, instance: Instance) -> bool:
    """Once a new node has proved itself, no pod should move to an old one, only to move again."""
    scaling = tx.require(AutoScalingGroup, group.id)
    if not (scaling.launches_first and is_outdated(instance, scaling)):
        return False
    ready = (tx.require(Instance, id) for id in ready_instances(tx, scaling))
    return not all(is_outdated(each, scaling) for each in ready)


def _has_lasting_node(tx: Transaction, cluster_id: str) -> bool:
    """Without one, no disruption budget can ever be met again."""
    groups = (group_of(tx, node) for node in tx.all(Node, cluster_id=cluster_id, ready=True))
    return any(group is None or not group.deleting for group in groups)


def _allow_time(tx: Transaction, group: Nodegroup) -> None:
    for update in updates_in_progress(tx, group):
        tx.update(update, deadline=max(update.deadline, now() + ROUND_PATIENCE))


def _same(tx: Transaction, departure: Departure) -> Departure | None:
    """The instance may have been called back meanwhile."""
    current = tx.get(Departure, departure.id)
    return current if current and current.created == departure.created else None


def _change(tx: Transaction, node: Node, **changes: Any) -> None:
    if (current := tx.get(Node, node.id)) and current.uid == node.uid:
        tx.update(current, **changes)


def _conclude(tx: Transaction, node: Node, seen: Departure, wait: Wait | None) -> None:
    if not (departure := _same(tx, seen)):
        return
    tx.update(departure, waiting_for=wait.what if wait else "")
    _change(tx, node, drain_obstacle=wait.what if wait and wait.blocked else None)
    if wait is None:
        terminate(tx, tx.require(Instance, departure.id))
