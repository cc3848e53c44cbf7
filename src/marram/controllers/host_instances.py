"""Gets groups' instances off a host that is lost or draining, and speaks for a lost host.

An instance of no group waits for its host, which has its disk, until that host is removed.
"""

from marram.cloud.autoscaling.departures import departures_of, retire
from marram.cloud.autoscaling.records import AutoScalingGroup
from marram.cloud.database import Database
from marram.cloud.ec2.instances import terminate
from marram.cloud.ec2.records import Instance, Machine
from marram.cloud.eks.stopping import is_stopped_with_cluster
from marram.cloud.hosts import host_label, is_lost, is_removed
from marram.cloud.installation import Host
from marram.cloud.reconciling import Reconciler, transacting
from marram.cloud.transaction import Transaction
from marram.reconcile.queue import SETTLED, Outcome


def stranded_instances(database: Database) -> Reconciler:
    return transacting(database, "stranded-instances", Instance, _rescue, minds_tags=False)


def _rescue(tx: Transaction, id: str) -> Outcome:
    instance = tx.get(Instance, id)
    if instance is None or instance.terminated:
        return SETTLED
    if is_lost(tx, instance.host_id):
        return _on_lost_host(tx, instance)
    if tx.require(Host, instance.host_id).draining and instance.desired != "terminated":
        return _on_draining_host(tx, instance)
    return SETTLED


def _on_lost_host(tx: Transaction, instance: Instance) -> Outcome:
    name = host_label(tx, instance.host_id)
    if instance.desired != "terminated":
        group = _group(tx, instance)
        if group and group.allows("HealthCheck", "ReplaceUnhealthy", "Terminate"):
            retire(tx, group, instance, "unhealthy", f"Its host, {name}, was lost.")
        elif not is_removed(tx, instance.host_id):
            return Outcome(f"its host, {name}, which is lost")
        terminate(tx, instance)
    if machine := tx.get(Machine, instance.id):
        tx.delete(machine)
    return SETTLED


def _on_draining_host(tx: Transaction, instance: Instance) -> Outcome:
    group, name = _group(tx, instance), host_label(tx, instance.host_id)
    if group is None or not group.allows("Launch", "Terminate"):
        return Outcome(f"its user to terminate it, since its host, {name}, is draining")
    if leaving := departures_of(tx, group):
        mine = any(each.id == instance.id for each in leaving)
        return SETTLED if mine else Outcome(f"its turn to leave {name}, after {leaving[0].id}")
    retire(tx, group, instance, "request", f"Its host, {name}, is being drained.")
    return SETTLED


def _group(tx: Transaction, instance: Instance) -> AutoScalingGroup | None:
    """The one that would replace it. That of a stopped cluster does nothing."""
    group = tx.by_key(instance.group_key or "")
    if isinstance(group, AutoScalingGroup) and not is_stopped_with_cluster(tx, instance.id):
        return group
    return None
