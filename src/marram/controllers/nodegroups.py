"""Derives a node group's status, and the results of its updates, from its own instances' Nodes."""

from dataclasses import dataclass
from datetime import datetime

from marram.blobs.folder import Blobs
from marram.cloud.autoscaling.records import AutoScalingGroup, LaunchFailure
from marram.cloud.autoscaling.scaling import instances_of, is_outdated
from marram.cloud.database import Database
from marram.cloud.ec2.instances import instance_state, terminate
from marram.cloud.ec2.records import Instance, Machine, console_blob
from marram.cloud.eks.nodegroups import JOIN_PATIENCE, Nodegroup, NodegroupStatus
from marram.cloud.eks.nodes import Node, marks_due, node_id
from marram.cloud.eks.records import Issue
from marram.cloud.eks.updates import Update, end_update, updates_in_progress
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.controllers.consoles import ERROR_PREFIX, last_lines
from marram.controllers.kube_clients import is_serving
from marram.reconcile.queue import SETTLED, Outcome

CONSOLE_POLL_SECONDS = 5.0
MAX_ISSUES = 10

# Updates have fewer codes for their errors than node groups have for their issues.
_UPDATE_ERRORS = {
    "NodeCreationFailure",
    "InsufficientFreeAddresses",
    "ClusterUnreachable",
    "PodEvictionFailure",
}


@dataclass(frozen=True)
class Census:
    wanted: int
    ready: int
    settled: bool
    """Exactly the wanted nodes are Ready, and nothing is left of any other."""
    marked: bool
    """Every Node has the group's present labels and taints."""
    superseded: tuple[Instance, ...]
    """Outdated instances whose successors are Ready."""
    faults: tuple[Issue, ...]
    """What is known to be wrong."""
    delays: tuple[Issue, ...]
    """What is only slow so far, and is wrong once a deadline has passed."""

    def issues(self, *, overdue: bool) -> tuple[Issue, ...]:
        return (self.faults + self.delays if overdue else self.faults)[:MAX_ISSUES]


def nodegroup_controller(database: Database, blobs: Blobs) -> Reconciler:
    return Reconciler(
        "nodegroups", Nodegroup, lambda id: database.transact(lambda tx: _observe(tx, blobs, id))
    )


def _observe(tx: Transaction, blobs: Blobs, id: str) -> Outcome:
    group = tx.get(Nodegroup, id)
    if group is None or group.deleting:
        return SETTLED
    status = tx.get(NodegroupStatus, id) or NodegroupStatus(id=id, owner=group.key)
    if status.state == "CREATE_FAILED":
        return SETTLED
    census = _take_census(tx, blobs, group)
    for instance in census.superseded:
        node = _node_of(tx, group, instance)
        if node and node.ready and not group.forced:
            tx.update(node, draining=True)
        else:
            terminate(tx, instance)
    _end_updates(tx, group, census)
    if census.settled:
        tx.update(status, state="ACTIVE", issues=(), deadline=None)
        return SETTLED
    if status.state == "CREATING":
        overdue = _has_passed(group.deadline)
        state = "CREATE_FAILED" if overdue else "CREATING"
        tx.update(status, state=state, issues=census.issues(overdue=overdue))
    else:
        deadline = status.deadline or now() + JOIN_PATIENCE
        issues = census.issues(overdue=_has_passed(deadline))
        tx.update(
            status, state="DEGRADED" if issues else "ACTIVE", issues=issues, deadline=deadline
        )
    return Outcome(f"{census.wanted} Ready nodes; it has {census.ready}", CONSOLE_POLL_SECONDS)


def _has_passed(deadline: datetime) -> bool:
    return now() >= deadline


def _end_updates(tx: Transaction, group: Nodegroup, census: Census) -> None:
    for update in updates_in_progress(tx, group):
        size = update.params.get("DesiredSize")
        if size is not None and int(size) != census.wanted:
            end_update(tx, update, "Cancelled")
        elif _is_in_effect(update, census):
            end_update(tx, update, "Successful")
        elif _has_passed(update.deadline):
            errors = tuple(
                Issue(e.code if e.code in _UPDATE_ERRORS else "Unknown", e.message, e.resource_ids)
                for e in census.issues(overdue=True)
            )
            end_update(tx, update, "Failed", errors)


def _is_in_effect(update: Update, census: Census) -> bool:
    changes_nodes = update.type == "VersionUpdate" or "DesiredSize" in update.params
    return census.settled if changes_nodes else census.marked


def _node_of(tx: Transaction, group: Nodegroup, instance: Instance) -> Node | None:
    node = tx.get(Node, node_id(group.cluster_id, instance.hostname))
    return node if node and node.instance_id == instance.id else None


def _take_census(tx: Transaction, blobs: Blobs, group: Nodegroup) -> Census:
    scaling = tx.require(AutoScalingGroup, group.id)
    faults, delays, ready = [], [], set()
    if failure := tx.get(LaunchFailure, scaling.id):
        short_of_addresses = failure.code.startswith("InsufficientFreeAddresses")
        code = "InsufficientFreeAddresses" if short_of_addresses else "AsgInstanceLaunchFailures"
        faults.append(Issue(code, f"{failure.code}: {failure.message}", (scaling.name,)))
    serving = is_serving(tx, group.cluster_id)
    if not serving:
        message = f"The API server of cluster {group.cluster_name} is not ready."
        delays.append(Issue("ClusterUnreachable", message, (group.cluster_name,)))

    instances = instances_of(tx, scaling)
    for instance in instances:
        node = _node_of(tx, group, instance)
        state = instance_state(tx, instance)
        if state == "running" and node and node.ready:
            ready.add(instance.id)
        elif instance.desired != "running":
            message = f"Instance {instance.id} is still {state}."
            delays.append(Issue("NodeTerminationFailure", message, (instance.id,)))
        elif error := _error_of(tx, blobs, instance, has_joined=node is not None):
            message = f"Instance {instance.id} failed to join the cluster: {error}"
            faults.append(Issue("NodeCreationFailure", message, (instance.id,)))
        else:
            delays.append(_delay_of(blobs, instance, state, node))

    nodes = tx.all(Node, group_key=scaling.key)
    unmarked = [node for node in nodes if marks_due(tx, node)]
    for node in unmarked:
        message = f"The Node {node.name} does not have the group's labels and taints yet."
        delays.append(Issue("ClusterUnreachable", message, (node.instance_id,)))
    for node in nodes:
        if node.drain_obstacle:
            message = f"The Node {node.name} is not drained. {node.drain_obstacle}"
            delays.append(Issue("PodEvictionFailure", message, (node.instance_id,)))

    wanted = scaling.sizes.desired
    outdated = [i for i in instances if i.desired == "running" and is_outdated(i, scaling)]
    outdated.sort(key=lambda each: each.id in ready)
    successors = len(ready - {each.id for each in outdated})
    superseded = outdated[: max(0, successors + len(outdated) - wanted)]
    strays = [node for node in nodes if node.instance_id not in ready]
    complete = len(ready) == len(instances) == wanted and (serving or not wanted)
    return Census(
        wanted=wanted,
        ready=len(ready),
        settled=complete and not (strays or outdated or unmarked),
        marked=not unmarked,
        superseded=tuple(superseded),
        faults=tuple(faults),
        delays=tuple(delays),
    )


def _error_of(tx: Transaction, blobs: Blobs, instance: Instance, *, has_joined: bool) -> str:
    machine = tx.get(Machine, instance.id)
    if machine and machine.problem:
        return machine.problem
    # A node that has joined has got over whatever it printed before.
    return "" if has_joined else _console_error(blobs, instance)


def _console_error(blobs: Blobs, instance: Instance) -> str:
    return "".join(last_lines(blobs, console_blob(instance.id), 1, ERROR_PREFIX))


def _delay_of(blobs: Blobs, instance: Instance, state: str, node: Node | None) -> Issue:
    if state != "running":
        message = f"Instance {instance.id} is still {state}."
    elif node:
        message = f"The Node {node.name} of instance {instance.id} is not Ready."
    else:
        message = f"Instance {instance.id} has not joined the cluster. See its console output."
    if node and (error := _console_error(blobs, instance)):
        message += f" Its last error was: {error}"
    return Issue("NodeCreationFailure", message, (instance.id,))
