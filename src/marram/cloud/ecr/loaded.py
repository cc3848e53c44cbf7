"""Images that the operator loaded under their own names, for every node to pull."""

from dataclasses import dataclass
from datetime import datetime

from marram.cloud.ecr.images import images_in, index_naming, remove_reference
from marram.cloud.ecr.names import RegistryId
from marram.cloud.ecr.records import Repository
from marram.cloud.ecr.repositories import find_repository, repositories_in
from marram.cloud.record import new_id
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown

LOADED = RegistryId(account="", region="")


@dataclass(frozen=True)
class LoadedImage:
    name: str
    """With its tag, or with `@` and its digest if it has none."""
    digest: str
    size: int
    loaded: datetime


def loaded_repository(tx: Transaction, name: str) -> Repository:
    """Makes it if it is missing. It goes by itself once it is empty."""
    return find_repository(tx, LOADED, name) or tx.put(Repository(id=new_id("repo"), name=name))


def loaded_images(tx: Transaction) -> list[LoadedImage]:
    found = []
    for repository in repositories_in(tx, LOADED):
        for image in images_in(tx, repository):
            suffixes = [f":{tag}" for tag in image.image_tags]
            if not suffixes and not index_naming(tx, image):
                suffixes = [f"@{image.digest}"]
            found += [
                LoadedImage(repository.name + suffix, image.digest, image.size, image.created)
                for suffix in suffixes
            ]
    return sorted(found, key=lambda image: image.name)


def remove_loaded(tx: Transaction, name: str) -> None:
    """By a name as `loaded_images` gives it."""
    if name not in {image.name for image in loaded_images(tx)}:
        raise AwsError("ImageNotFoundException", f"No image {shown(name)} has been loaded.", 404)
    repository_name, _, reference = name.rpartition("@" if "@" in name else ":")
    remove_reference(tx, loaded_repository(tx, repository_name), reference)
