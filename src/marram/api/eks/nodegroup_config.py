"""Reads the settings of a node group, which its creation and its updates share."""

from marram.api.operation import Shape
from marram.cloud.autoscaling.records import Sizes
from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.eks.nodegroups import UpdateConfig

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
