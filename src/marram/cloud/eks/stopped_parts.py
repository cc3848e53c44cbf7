"""Stops and starts a cluster, and with it its control plane, its nodes and its load balancers."""

from marram.cloud.autoscaling.records import AutoScalingGroup
from marram.cloud.ec2.records import Instance, NetworkInterface
from marram.cloud.eks.addons import Addon
from marram.cloud.eks.encryption import data_key_of
from marram.cloud.eks.leftovers import made_by_controller
from marram.cloud.eks.members import members_of
from marram.cloud.eks.nodegroups import Nodegroup, nodegroup_status
from marram.cloud.eks.nodes import Node
from marram.cloud.eks.records import Cluster, Member, MemberStatus, cluster_status
from marram.cloud.eks.services import BalancedService
from marram.cloud.eks.snapshots import member_of
from marram.cloud.eks.stopping import ClusterStop, IncompleteStart
from marram.cloud.eks.updates import updates_in_progress
from marram.cloud.elb.records import LoadBalancer
from marram.cloud.hosts import is_lost, is_up
from marram.cloud.placement import NoCapacity, require_room_again
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError


def stop_cluster(tx: Transaction, cluster: Cluster) -> ClusterStop:
    stop = tx.get(ClusterStop, cluster.id)
    if stop and stop.phase != "starting":
        return stop
    require_settled(tx, cluster, "stop")
    _forget_last_start(tx, cluster)
    stop = stop or ClusterStop(id=cluster.id, owner=cluster.key)
    return tx.update(stop, phase="stopping", since=now(), waiting_for="", nodes_held=False)


def start_cluster(tx: Transaction, cluster: Cluster) -> None:
    _forget_last_start(tx, cluster)
    stop = tx.get(ClusterStop, cluster.id)
    if stop is None or stop.phase == "starting":
        return
    if stop.phase == "stopping":
        raise busy("start", cluster, "it is still stopping")
    require_startable(tx, cluster, "start")
    tx.update(stop, phase="starting", since=now())


def busy(verb: str, cluster: Cluster, cause: str) -> AwsError:
    message = f"Cannot {verb} cluster {cluster.name} while {cause}."
    return AwsError("ResourceInUseException", message)


def require_active(tx: Transaction, cluster: Cluster, verb: str) -> None:
    if (state := "DELETING" if cluster.deleting else cluster_status(tx, cluster).state) != "ACTIVE":
        raise busy(verb, cluster, f"it is {state}")


def require_settled(tx: Transaction, cluster: Cluster, verb: str) -> None:
    """Whatever is under way has a deadline, which would pass while the cluster is stopped."""
    require_active(tx, cluster, verb)
    groups = tx.all(Nodegroup, cluster_id=cluster.id, deleting=False)
    for group in groups:
        if nodegroup_status(tx, group).state == "CREATING":
            raise busy(verb, cluster, f"its node group {group.name} is CREATING")
    for subject in (cluster, *groups, *tx.all(Addon, cluster_id=cluster.id)):
        for update in updates_in_progress(tx, subject):
            raise busy(verb, cluster, f"the {update.type} {update.id} is in progress")


def require_startable(tx: Transaction, cluster: Cluster, verb: str) -> None:
    refusal = f"Cannot {verb} cluster {cluster.name}."
    try:
        data_key_of(tx, cluster)
    except AwsError as error:
        message = f"{refusal} Its control plane needs its KMS key. {error.message}"
        raise AwsError("InvalidRequestException", message) from None
    if stop := tx.get(ClusterStop, cluster.id):
        try:
            _require_room(tx, *_resting(tx, stop))
        except NoCapacity as lack:
            raise AwsError("ResourceLimitExceededException", f"{refusal} {lack}") from None


def stop_parts(tx: Transaction, cluster: Cluster, stop: ClusterStop) -> ClusterStop:
    """Also those that were made a moment ago, by a controller that had not yet stopped."""
    last = member_of(tx, cluster.id)
    others = [each for each in members_of(tx, cluster.id) if each.id != last.id]
    for member in others:
        tx.update(member, stopped=True)
    if all(has_stopped(tx, each) for each in others):
        tx.update(last, stopped=True)
    running = [each for each in (*nodes_of(tx, stop), *_instances(tx, cluster)) if _runs(each)]
    for instance in running:
        tx.update(instance, desired="stopped")
    return tx.update(
        stop,
        last_member_id=last.id if others else None,
        instance_ids=tuple(sorted({*stop.instance_ids, *(each.id for each in running)})),
        balancer_ids=tuple(each.id for each in balancers_of(tx, cluster)),
    )


def has_stopped(tx: Transaction, member: Member) -> bool:
    """Nobody waits for a lost host, which stops its member if it comes back."""
    status = tx.get(MemberStatus, member.id)
    return bool(status and status.stopped) or is_lost(tx, member.host_id)


def start_parts(tx: Transaction, stop: ClusterStop) -> ClusterStop:
    """All of them, or with NoCapacity none. Unlike at StartInstances, no address changes."""
    members, instances, balancers = _resting(tx, stop)
    gpus = _require_room(tx, members, instances, balancers)
    if stop.nodes_held:
        instances = []
    for member in members:
        tx.update(member, stopped=False)
    for instance in instances:
        again = {"starts": instance.starts + 1, "gpu_addresses": gpus[instance.id]}
        tx.update(instance, desired="running", started=now(), **again)
    since = now() if members or instances else stop.since
    return tx.update(stop, balancer_ids=(), last_member_id=None, since=since)


def nodes_of(tx: Transaction, stop: ClusterStop) -> list[Instance]:
    """But for those that have been terminated since."""
    instances = (tx.get(Instance, id) for id in stop.instance_ids)
    return [each for each in instances if each and each.desired != "terminated"]


def balancers_of(tx: Transaction, cluster: Cluster) -> list[LoadBalancer]:
    services = {each.key for each in tx.all(BalancedService, cluster_id=cluster.id)}
    return [
        balancer
        for balancer in tx.all(LoadBalancer, vpc_id=cluster.vpc_id)
        if balancer.owner in services or made_by_controller(cluster, balancer)
    ]


def _forget_last_start(tx: Transaction, cluster: Cluster) -> None:
    if incomplete := tx.get(IncompleteStart, cluster.id):
        tx.delete(incomplete)


def _require_room(
    tx: Transaction, members: list[Member], instances: list[Instance], balancers: list[LoadBalancer]
) -> dict[str, tuple[str, ...]]:
    """A control plane can do without a member whose host is away."""
    present = [each for each in members if is_up(tx, each.host_id)]
    return require_room_again(tx, present, instances, balancers)


def _resting(
    tx: Transaction, stop: ClusterStop
) -> tuple[list[Member], list[Instance], list[LoadBalancer]]:
    return (
        [each for each in members_of(tx, stop.id) if each.stopped],
        [each for each in nodes_of(tx, stop) if not _runs(each)],
        [each for id in stop.balancer_ids if (each := tx.get(LoadBalancer, id))],
    )


def _runs(instance: Instance) -> bool:
    return instance.desired == "running"


def _instances(tx: Transaction, cluster: Cluster) -> list[Instance]:
    """Those of its node groups, and others that have joined it."""
    found = [
        instance
        for group in tx.all(Nodegroup, cluster_id=cluster.id)
        for instance in tx.all(Instance, group_key=AutoScalingGroup.key_of(group.id))
    ]
    for node in tx.all(Node, cluster_id=cluster.id):
        # Anyone in a cluster can write a providerID.
        instance = tx.get(Instance, node.instance_id)
        if instance and _runs(instance) and instance.hostname == node.name:
            interface = tx.require(NetworkInterface, instance.interface_id)
            found += [instance] if interface.vpc_id == cluster.vpc_id else []
    return found
