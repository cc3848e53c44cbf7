"""The Node objects of instances, mirrored from their clusters so that reconcilers can read them."""

from collections.abc import Iterable

from marram.cloud.autoscaling.records import AutoScalingGroup
from marram.cloud.ec2.launch_templates import ID_TAG, VERSION_TAG, version_id
from marram.cloud.ec2.records import Instance
from marram.cloud.eks.node_config import Marks
from marram.cloud.eks.nodegroups import LaunchMarks, Nodegroup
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
    drain_obstacle: str | None = None
    takes_traffic: bool = True
    """From the load balancers of plain Services."""

    def uses(self) -> Iterable[str]:
        return [self.group_key] if self.group_key else []


def marks_due(tx: Transaction, node: Node) -> tuple[Marks, Marks] | None:
    """The marks that a node has from its group, and those that it should have, if they differ."""
    group = tx.get(Nodegroup, (node.group_key or "").removeprefix(AutoScalingGroup.key_of("")))
    instance = tx.get(Instance, node.instance_id)
    if group is None or group.deleting or instance is None or instance.desired != "running":
        return None
    version = version_id(instance.tags[ID_TAG], int(instance.tags[VERSION_TAG]))
    at_launch = tx.get(LaunchMarks, version)
    present = node.marks or (at_launch.marks if at_launch else Marks({}, ()))
    return None if present == group.marks else (present, group.marks)


def node_id(cluster_id: str, name: str) -> str:
    return f"{cluster_id}.{name}"
