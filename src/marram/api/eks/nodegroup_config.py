"""Reads the settings of a node group, which its creation and its updates share."""

from marram.api.eks.lookup import cached_release
from marram.api.operation import Call, Shape
from marram.cloud.autoscaling.records import Sizes
from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.eks.node_config import Taint, check_labels, check_taints
from marram.cloud.eks.nodegroups import UpdateConfig
from marram.cloud.eks.records import Cluster
from marram.images.releases import Release
from marram.wire.errors import shown

MAX_NODES = 450
MAX_UNAVAILABLE = 100
DEFAULT_SIZES = Sizes(minimum=1, maximum=2, desired=2)


def read_sizes(config: Shape, current: Sizes) -> Sizes:
    sizes = Sizes(
        minimum=config.get("minSize", current.minimum),
        maximum=config.get("maxSize", current.maximum),
        desired=config.get("desiredSize", current.desired),
    )
    if not sizes.minimum <= sizes.desired <= sizes.maximum <= MAX_NODES:
        raise invalid_parameter(
            f"The scalingConfig must have minSize <= desiredSize <= maxSize <= {MAX_NODES}, but "
            f"they would be {sizes.minimum}, {sizes.desired} and {sizes.maximum}."
        )
    return sizes


def read_update_config(config: Shape, current: UpdateConfig) -> UpdateConfig:
    count, percentage = config.get("maxUnavailable"), config.get("maxUnavailablePercentage")
    if count and percentage:
        raise invalid_parameter("Give maxUnavailable or maxUnavailablePercentage, not both.")
    if count and count > MAX_UNAVAILABLE:
        raise invalid_parameter(f"maxUnavailable is {count}, and the limit is {MAX_UNAVAILABLE}.")
    if not count and not percentage:
        count, percentage = current.max_unavailable, current.max_unavailable_percentage
    return UpdateConfig(
        max_unavailable=count,
        max_unavailable_percentage=percentage,
        strategy=config.get("updateStrategy", current.strategy),
    )


def check_release(call: Call, cluster: Cluster, request: Shape, *, custom: bool) -> Release:
    release = cached_release(call, cluster.version)
    for member, only in ("version", release.minor), ("releaseVersion", release.release_version):
        if custom and request.get(member):
            raise invalid_parameter(f"The launch template has an ImageId, so give no {member}.")
        if (request.get(member) or only) != only:
            raise invalid_parameter(
                f"The {member} {shown(request[member])} does not go with cluster {cluster.name}, "
                f"whose nodes have {only}."
            )
    return release


def read_taints(items: list[Shape]) -> tuple[Taint, ...]:
    taints = tuple(
        Taint(key=each.get("key", ""), value=each.get("value"), effect=each.get("effect", ""))
        for each in items
    )
    check_taints(taints)
    return taints


def changed_labels(labels: dict[str, str], changes: Shape) -> dict[str, str]:
    added: dict[str, str] = changes.get("addOrUpdateLabels", {})
    removed = set(changes.get("removeLabels", []))
    if both := removed & added.keys():
        raise invalid_parameter(f"The label {shown(min(both))} is both added and removed.")
    labels = {key: value for key, value in labels.items() if key not in removed} | added
    check_labels(labels)
    return labels


def changed_taints(taints: tuple[Taint, ...], changes: Shape) -> tuple[Taint, ...]:
    """A taint is known by its key and its effect."""
    added = read_taints(changes.get("addOrUpdateTaints", []))
    going = {(t.key, t.effect) for t in (*added, *read_taints(changes.get("removeTaints", [])))}
    taints = (*(each for each in taints if (each.key, each.effect) not in going), *added)
    check_taints(taints)
    return taints
