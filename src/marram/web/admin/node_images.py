"""`marram node-image`. The command builds the layers, since the service never downloads."""

from typing import Annotated, Any

import msgspec

from marram.cloud.ec2.images import NodeImage, add_image, all_images, newest_image
from marram.cloud.ec2.records import Instance
from marram.cloud.transaction import Transaction
from marram.images.releases import RELEASES, Release
from marram.web.admin.actions import AdminContext, Nothing, action
from marram.wire.errors import AwsError

FolderName = Annotated[str, msgspec.Meta(pattern=r"\A[a-z][a-z0-9.-]{0,99}\Z")]


class Built(msgspec.Struct):
    version: Annotated[str, msgspec.Meta(pattern=r"\A[0-9]{1,4}(\.[0-9]{1,4}){2}\Z")]
    layers: Annotated[tuple[FolderName, ...], msgspec.Meta(min_length=1, max_length=8)]
    description: Annotated[str, msgspec.Meta(max_length=255)]


@action("AddNodeImage", Built)
async def add_node_image(context: AdminContext, asked: Built) -> dict[str, Any]:
    if Release(asked.version).minor not in RELEASES:
        message = f"Marram runs Kubernetes {', '.join(RELEASES)}, and not {asked.version}."
        raise AwsError("ValidationError", message)
    for name in asked.layers:
        if not (context.cache.root / name).is_dir():
            message = f"The service's cache, {context.cache.root}, has no layer {name}."
            raise AwsError("ValidationError", message)
    return await context.database.transact(
        lambda tx: _summary(tx, add_image(tx, asked.version, asked.layers, asked.description))
    )


@action("ListNodeImages")
async def list_node_images(context: AdminContext, asked: Nothing) -> list[dict[str, Any]]:
    tx, minors = context.database.read(), context.cache.minors()
    return [_summary(tx, image) for image in all_images(tx) if image.minor in minors]


def _summary(tx: Transaction, image: NodeImage) -> dict[str, Any]:
    return {
        "release_version": image.release_version,
        "image_id": image.id,
        "default": image == newest_image(tx, image.minor),
        "instances": sum(not each.terminated for each in tx.all(Instance, image_id=image.id)),
        "description": image.description,
    }
