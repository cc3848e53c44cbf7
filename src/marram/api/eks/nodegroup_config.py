"""Reads the settings of a node group, which its creation and its updates share."""

from marram.api.ec2.images import cached_image
from marram.api.eks.lookup import cached_release
from marram.api.operation import Call, Shape
from marram.cloud.autoscaling.records import MAX_NODES, Sizes
from marram.cloud.ec2.images import NodeImage, all_images, image_of_release, newest_image
from marram.cloud.eks.errors import as_invalid_parameter, invalid_parameter
from marram.cloud.eks.node_config import Taint, check_labels, check_taints
from marram.cloud.eks.nodegroups import MAX_UNAVAILABLE, UpdateConfig
from marram.cloud.eks.records import Cluster
from marram.images.releases import RELEASES, Release
from marram.wire.errors import AwsError, shown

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


def read_image(
    call: Call, cluster: Cluster, request: Shape, data: Shape, present: str | None = None
) -> NodeImage:
    """What a group is to boot. `data` is its template's, and `present` its minor, if it has one."""
    if _age(cluster.running_version) > _age(cluster.version):
        message = f"Cluster {cluster.name} is rolling back to {cluster.running_version}."
        raise AwsError("ResourceInUseException", f"{message} Try again once that has ended.")
    version, release = request.get("version"), request.get("releaseVersion")
    if image_id := data.get("ImageId"):
        _refuse_versions(request)
        with as_invalid_parameter():
            image = cached_image(call, image_id)
        if _age(image.minor) < _age(cluster.version):
            raise invalid_parameter(
                f"The image {image_id} has Kubernetes {image.minor}, "
                "which is newer than the cluster's."
            )
        return image
    named = image_of_release(call.tx, release) if release else None
    minor = version or (named.minor if named else cluster.version)
    _check_minor(cluster, minor, present)
    cached_release(call, minor)
    if release and not (named and named.minor == minor):
        known = ", ".join(i.release_version for i in all_images(call.tx) if i.minor == minor)
        raise invalid_parameter(
            f"Kubernetes {minor} has no releaseVersion {shown(release)}. It has {known}."
        )
    return named or newest_image(call.tx, minor)


def check_release(call: Call, cluster: Cluster, request: Shape, *, custom: bool) -> Release:
    """The Kubernetes release of a new group. `custom` is whether its template has an ImageId."""
    if custom:
        _refuse_versions(request)
    return cached_release(call, read_image(call, cluster, request, {}).minor)


def _refuse_versions(request: Shape) -> None:
    for member in ("version", "releaseVersion"):
        if request.get(member):
            raise invalid_parameter(f"The launch template has an ImageId, so give no {member}.")


def _age(minor: str) -> int:
    return list(RELEASES)[::-1].index(minor)


def _check_minor(cluster: Cluster, minor: str, present: str | None) -> None:
    """A group may also go one minor behind its cluster, so that the cluster can be rolled back."""
    newest = _age(cluster.version)
    oldest = max(_age(present), newest + 1) if present else newest
    allowed = [each for each in RELEASES if newest <= _age(each) <= oldest]
    if minor not in allowed:
        raise invalid_parameter(
            f"The version {shown(minor)} does not go with cluster {cluster.name}, "
            f"whose nodes have {' or '.join(allowed)}."
        )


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
