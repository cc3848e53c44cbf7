"""Node images. Each is an AMI and a `releaseVersion`, and a Kubernetes minor may have several."""

from collections.abc import Mapping
from datetime import UTC, datetime
from itertools import count

from marram.cloud.ec2.ids import derived_id
from marram.cloud.ec2.records import Instance
from marram.cloud.record import Record, now
from marram.cloud.transaction import Transaction
from marram.images.releases import IMAGE_DATE, RELEASES, Release
from marram.wire.errors import AwsError, shown

PUBLISHED = datetime.strptime(IMAGE_DATE, "%Y%m%d").replace(tzinfo=UTC)
"""When the first images were."""


class NodeImage(Record, frozen=True, kw_only=True):
    """Every account and region sees it."""

    kind = "node-image"

    version: str
    """The kubelet's, such as 1.34.3."""
    release_version: str
    description: str
    layers: tuple[str, ...] = ()
    """Folders of the cache, top first. With none, it boots on those that Marram builds today."""

    @property
    def minor(self) -> str:
        return Release(self.version).minor

    @property
    def name(self) -> str:
        return f"marram-node-{self.release_version}"


def all_images(tx: Transaction) -> list[NodeImage]:
    """Oldest first."""
    firsts = (first_image(release) for release in RELEASES.values())
    return [*(each for each in firsts if not tx.get(NodeImage, each.id)), *tx.all(NodeImage)]


def newest_image(tx: Transaction, minor: str) -> NodeImage:
    return next(image for image in reversed(all_images(tx)) if image.minor == minor)


def image_of_release(tx: Transaction, release_version: str) -> NodeImage | None:
    return next((each for each in all_images(tx) if each.release_version == release_version), None)


def image_named(tx: Transaction, image_id: str) -> NodeImage:
    if image := next((each for each in all_images(tx) if each.id == image_id), None):
        return image
    code = "InvalidAMIID.NotFound" if image_id.startswith("ami-") else "InvalidAMIID.Malformed"
    message = f"The image {shown(image_id)} does not exist. DescribeImages lists Marram's."
    raise AwsError(code, message)


def add_image(
    tx: Transaction, version: str, layers: tuple[str, ...], description: str
) -> NodeImage:
    """The image that has these layers, or a new one that is then the newest of its minor."""
    if same := next((each for each in tx.all(NodeImage) if each.layers == layers), None):
        return same
    today = f"{version}-{now():%Y%m%d}"
    names = (today if number == 1 else f"{today}.{number}" for number in count(1))
    name = next(name for name in names if not image_of_release(tx, name))
    id = derived_id("ami", *layers)
    return tx.put(
        NodeImage(
            id=id, version=version, release_version=name, description=description, layers=layers
        )
    )


def record_built_images(tx: Transaction, layers_by_minor: Mapping[str, tuple[str, ...]]) -> None:
    """A Marram that builds other layers than the last one did brings new images."""
    for minor, layers in layers_by_minor.items():
        first = first_image(RELEASES[minor])
        if not tx.get(NodeImage, first.id):
            # Instances that are older than the record booted on layers that nobody noted.
            tx.update(first, layers=() if tx.find(Instance, image_id=first.id) else layers)
        add_image(tx, first.version, layers, first.description)


def first_image(release: Release) -> NodeImage:
    """It has the same names in every installation."""
    return NodeImage(
        id=release.image_id,
        created=PUBLISHED,
        version=release.version,
        release_version=release.release_version,
        description=f"Debian with Kubernetes {release.version}",
    )
