"""Counts a node group's own Nodes, and says what is wrong with those that it lacks."""

from collections.abc import Iterator
from dataclasses import dataclass

from marram.blobs.folder import Blobs
from marram.cloud.autoscaling.activities import failed_launches
from marram.cloud.autoscaling.records import AutoScalingGroup, Departure, LaunchFailure
from marram.cloud.autoscaling.scaling import instances_of, is_outdated, staying
from marram.cloud.ec2.instances import instance_state
from marram.cloud.ec2.records import Instance, Machine, console_blob
from marram.cloud.eks.clusters import MAX_ISSUES
from marram.cloud.eks.nodegroups import Nodegroup
from marram.cloud.eks.nodes import Node, blocked_drains, marks_due, nodes_of, ready_instances
from marram.cloud.eks.records import Issue
from marram.cloud.transaction import Transaction
from marram.controllers.consoles import ERROR_PREFIX, last_lines
from marram.controllers.kube_clients import is_serving


@dataclass(frozen=True)
class Census:
    wanted: int
    ready: int
    settled: bool
    """Exactly the wanted nodes are Ready, and nothing is left of any other."""
    marked: bool
    """Every Node has the group's present labels and taints."""
    superseded: tuple[Instance, ...]
    """Outdated instances that are leaving for their successors."""
    faults: tuple[Issue, ...]
    """What is known to be wrong."""
    delays: tuple[Issue, ...]
    """What is only slow so far, and is wrong once a deadline has passed."""
    blocks: tuple[Issue, ...] = ()
    """What holds up a change. It is shown at once, though it may be what the user wants."""
    outdated: int = 0

    def issues(self, *, overdue: bool) -> tuple[Issue, ...]:
        return (self.faults + self.blocks + (self.delays if overdue else ()))[:MAX_ISSUES]


def take_census(tx: Transaction, blobs: Blobs, group: Nodegroup) -> Census:
    scaling = tx.require(AutoScalingGroup, group.id)
    instances, nodes = instances_of(tx, scaling), nodes_of(tx, scaling)
    ready, wanted = ready_instances(tx, scaling), scaling.sizes.desired
    faults, delays = [], []
    serving = is_serving(tx, group.cluster_id)
    if not serving:
        message = f"The API server of cluster {group.cluster_name} is not ready."
        delays.append(Issue("ClusterUnreachable", message, (group.cluster_name,)))

    leaving = False
    for instance in instances:
        node = nodes.get(instance.id)
        if departure := tx.get(Departure, instance.id):
            leaving = True
            if not (node and node.drain_obstacle):
                delays.append(_slow_departure(instance, departure))
        elif instance.id in ready:
            continue
        elif not node and (error := _error_of(tx, blobs, instance)):
            message = f"Instance {instance.id} failed to join the cluster: {error}"
            faults.append(Issue("NodeCreationFailure", message, (instance.id,)))
        elif (machine := tx.get(Machine, instance.id)) and machine.problem and not machine.dead:
            message = f"Instance {instance.id} failed to start again: {machine.problem}"
            faults.append(Issue("NodeCreationFailure", message, (instance.id,)))
        else:
            delays.append(_delay_of(tx, blobs, instance, node))

    unmarked = [node for node in nodes.values() if marks_due(tx, node)]
    for node in unmarked:
        message = f"The Node {node.name} does not have the group's labels and taints yet."
        delays.append(Issue("ClusterUnreachable", message, (node.instance_id,)))

    outdated = [each for each in instances if is_outdated(each, scaling)]
    cordoned = any(node.draining for node in nodes.values())
    complete = len(ready) == len(instances) == len(nodes) == wanted and (serving or not wanted)
    return Census(
        wanted=wanted,
        ready=len(ready),
        outdated=len(outdated),
        superseded=tuple(each for each in outdated if tx.get(Departure, each.id)),
        settled=complete and not (leaving or cordoned or outdated or unmarked),
        marked=not unmarked,
        faults=(*_refusals(tx, scaling), *(faults or _given_up(tx, scaling, len(ready)))),
        blocks=(*_suspensions(tx, scaling), *blocked_drains(tx, scaling.key)),
        delays=tuple(delays),
    )


def _refusals(tx: Transaction, scaling: AutoScalingGroup) -> Iterator[Issue]:
    if failure := tx.get(LaunchFailure, scaling.id):
        short_of_addresses = failure.code.startswith("InsufficientFreeAddresses")
        code = "InsufficientFreeAddresses" if short_of_addresses else "AsgInstanceLaunchFailures"
        message = f"{failure.code}: {failure.message}"
        rolling = any(is_outdated(each, scaling) for each in instances_of(tx, scaling))
        if rolling and scaling.launches_first:
            message += " With the updateStrategy MINIMAL, an update needs no room for more nodes."
        yield Issue(code, message, (scaling.name,))


def _suspensions(tx: Transaction, scaling: AutoScalingGroup) -> Iterator[Issue]:
    instances, wanted = staying(tx, scaling), scaling.sizes.desired
    current = sum(not is_outdated(each, scaling) for each in instances)
    needed = {"Launch": current < wanted, "Terminate": len(instances) > min(current, wanted)}
    for process, is_needed in needed.items():
        if is_needed and not scaling.allows(process):
            message = (
                f"The Auto Scaling group {scaling.name} cannot {process.lower()} instances while "
                f"its process {process} is suspended. Call ResumeProcesses."
            )
            yield Issue("AutoScalingGroupInvalidConfiguration", message, (scaling.name,))


def _given_up(tx: Transaction, scaling: AutoScalingGroup, ready: int) -> Iterator[Issue]:
    """The cause stays in view between one failed launch and the next."""
    for failed in failed_launches(tx, scaling)[-1:]:
        if ready < scaling.sizes.desired and failed.created >= (scaling.resized or scaling.created):
            message = f"Instance {failed.instance_id} was given up. {failed.message}"
            yield Issue("AsgInstanceLaunchFailures", message, (scaling.name,))


def _slow_departure(instance: Instance, departure: Departure) -> Issue:
    if departure.waiting_for:
        message = f"The drain of instance {instance.id} waits for {departure.waiting_for}"
        return Issue("PodEvictionFailure", message, (instance.id,))
    message = f"Instance {instance.id} is not terminated yet."
    return Issue("NodeTerminationFailure", message, (instance.id,))


def _error_of(tx: Transaction, blobs: Blobs, instance: Instance) -> str:
    machine = tx.get(Machine, instance.id)
    return (machine and machine.problem) or _console_error(blobs, instance)


def _console_error(blobs: Blobs, instance: Instance) -> str:
    return "".join(last_lines(blobs, console_blob(instance.id), 1, ERROR_PREFIX))


def _delay_of(tx: Transaction, blobs: Blobs, instance: Instance, node: Node | None) -> Issue:
    if (state := instance_state(tx, instance)) != "running":
        message = f"Instance {instance.id} is still {state}."
    elif node:
        message = f"The Node {node.name} of instance {instance.id} is not Ready."
    else:
        message = f"Instance {instance.id} has not joined the cluster. See its console output."
    if node and (error := _console_error(blobs, instance)):
        message += f" Its last error was: {error}"
    return Issue("NodeCreationFailure", message, (instance.id,))
