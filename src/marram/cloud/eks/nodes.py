"""The Node objects of instances, mirrored from their clusters so that reconcilers can read them."""

from collections.abc import Iterable
from datetime import datetime

from marram.cloud.autoscaling.records import AutoScalingGroup
from marram.cloud.ec2.instances import instance_state
from marram.cloud.ec2.launch_templates import ID_TAG, VERSION_TAG, version_id
from marram.cloud.ec2.records import Instance
from marram.cloud.eks.node_config import Marks
from marram.cloud.eks.nodegroups import LaunchMarks, Nodegroup
from marram.cloud.eks.records import Issue
from marram.cloud.record import Record
from marram.cloud.transaction import Transaction


class Node(Record, frozen=True, kw_only=True):
    """Owned by its cluster. Its `id` comes from `node_id`."""

    kind = "node"

    cluster_id: str
    name: str
    uid: str
    instance_id: str
    ready: bool
    group_key: str | None
    """The Auto Scaling group whose deletion waits until this object is gone."""
    marks: Marks | None = None
    """Its group's labels and taints as they were last put on it, if that was after it joined."""
    draining: bool = False
    """Whether Marram may have cordoned it, and must undo that if it is to stay."""
    drain_obstacle: str | None = None
    """What stands in the way of its drain, and will not go by waiting alone."""
    has_been_ready: bool = False
    first_ready: datetime | None = None
    kubelet_version: str = ""
    takes_traffic: bool = True
    """From the load balancers of plain Services."""

    def uses(self) -> Iterable[str]:
        return [self.group_key] if self.group_key else []


def group_of(tx: Transaction, node: Node) -> Nodegroup | None:
    return tx.get(Nodegroup, (node.group_key or "").removeprefix(AutoScalingGroup.key_of("")))


def nodes_of(tx: Transaction, group: AutoScalingGroup) -> dict[str, Node]:
    """By their instances' ids."""
    return {node.instance_id: node for node in tx.all(Node, group_key=group.key)}


def ready_instances(tx: Transaction, group: AutoScalingGroup) -> set[str]:
    """Kubernetes takes most of a minute to notice what the host knows at once, so both count."""
    instances = (tx.get(Instance, id) for id, node in nodes_of(tx, group).items() if node.ready)
    return {each.id for each in instances if each and instance_state(tx, each) == "running"}


def blocked_drains(tx: Transaction, group_key: str) -> tuple[Issue, ...]:
    return tuple(
        Issue(
            "PodEvictionFailure",
            f"The drain of the Node {node.name} waits for {node.drain_obstacle}",
            (node.instance_id,),
        )
        for node in tx.all(Node, group_key=group_key)
        if node.drain_obstacle
    )


def marks_due(tx: Transaction, node: Node) -> tuple[Marks, Marks] | None:
    """The marks that a node has from its group, and those that it should have, if they differ."""
    group, instance = group_of(tx, node), tx.get(Instance, node.instance_id)
    if group is None or group.deleting or instance is None or instance.desired != "running":
        return None
    version = version_id(instance.tags[ID_TAG], int(instance.tags[VERSION_TAG]))
    at_launch = tx.get(LaunchMarks, version)
    present = node.marks or (at_launch.marks if at_launch else Marks({}, ()))
    return None if present == group.marks else (present, group.marks)


def node_id(cluster_id: str, name: str) -> str:
    return f"{cluster_id}.{name}"
