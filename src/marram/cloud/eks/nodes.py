"""The Node objects of instances, mirrored from their clusters so that reconcilers can read them."""

from collections.abc import Iterable

from marram.cloud.record import Record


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

    def uses(self) -> Iterable[str]:
        return [self.group_key] if self.group_key else []


def node_id(cluster_id: str, name: str) -> str:
    return f"{cluster_id}.{name}"
