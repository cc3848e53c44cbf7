"""The node images of the Kubernetes releases in the cache."""

from __future__ import annotations

from typing import TYPE_CHECKING

from marram.api.ec2.filters import filtered, member
from marram.api.operation import Call, Shape, any_resource, operation
from marram.cloud.ec2.images import NodeImage, all_images, image_named
from marram.cloud.ec2.instances import ROOT_DEVICE
from marram.cloud.ec2.records import RootVolume
from marram.images.cache import NotCached
from marram.images.releases import ARCHITECTURE, Release
from marram.wire.errors import AwsError

if TYPE_CHECKING:
    from types_boto3_ec2 import type_defs as aws

OWNER_ALIAS = "amazon"
OWNER_ID = "602401143452"
"""The account that publishes the EKS images which these stand in for."""

FILTERS = {
    "image-id": member("ImageId"),
    "name": member("Name"),
    "description": member("Description"),
    "architecture": member("Architecture"),
    "image-type": member("ImageType"),
    "is-public": member("Public"),
    "owner-id": member("OwnerId"),
    "owner-alias": member("ImageOwnerAlias"),
    "state": member("State"),
    "root-device-type": member("RootDeviceType"),
    "virtualization-type": member("VirtualizationType"),
}


@operation(
    "ec2",
    "DescribeImages",
    access=any_resource,
    honours=["ImageIds", "Owners", "Filters", "IncludeDeprecated", "IncludeDisabled"],
    page_key="ImageId",
)
def describe_images(call: Call, request: aws.DescribeImagesRequestTypeDef) -> Shape:
    named = [cached_image(call, id) for id in set(request.get("ImageIds", []))]
    minors = call.cache.minors()
    cached = (image for image in all_images(call.tx) if image.minor in minors)
    owned = {OWNER_ALIAS, OWNER_ID}.intersection(request.get("Owners") or [OWNER_ID])
    images = (_shape(image) for image in named or cached if owned)
    return {"Images": filtered(call, request, images, FILTERS)}


def cached_image(call: Call, image_id: str) -> NodeImage:
    image = image_named(call.tx, image_id)
    if image.minor not in call.cache.minors():
        raise AwsError("InvalidAMIID.Unavailable", f"{image_id}: {NotCached(image.minor)}")
    return image


def cached_release(call: Call, image_id: str) -> Release:
    return Release(cached_image(call, image_id).version)


def _shape(image: NodeImage) -> Shape:
    return {
        "ImageId": image.id,
        "Name": image.name,
        "Description": image.description,
        "CreationDate": f"{image.created:%Y-%m-%dT%H:%M:%S}.000Z",
        "Architecture": ARCHITECTURE,
        "ImageType": "machine",
        "Public": True,
        "OwnerId": OWNER_ID,
        "ImageOwnerAlias": OWNER_ALIAS,
        "State": "available",
        "PlatformDetails": "Linux/UNIX",
        "RootDeviceType": "ebs",
        "VirtualizationType": "hvm",
        "ImdsSupport": "v2.0",
        "RootDeviceName": ROOT_DEVICE,
        "BlockDeviceMappings": [
            {"DeviceName": ROOT_DEVICE, "Ebs": {"VolumeSize": RootVolume().size_gib}}
        ],
    }
