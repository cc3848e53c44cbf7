"""A repository's images."""

from collections.abc import Callable

from marram.api.ecr.lookup import identity, invalid_parameter, on_repository
from marram.api.operation import Call, Shape
from marram.cloud.ecr.images import (
    find_image,
    images_in,
    put_image,
    remove_reference,
    require_image,
)
from marram.cloud.ecr.manifests import MEDIA_TYPES, TAG, digest_of
from marram.cloud.ecr.records import Image, Repository
from marram.cloud.ecr.repositories import described
from marram.images.references import DIGEST
from marram.wire.errors import AwsError, shown

NOT_SCANNED = {"status": "FAILED", "description": "Marram has no vulnerability scanner."}


def passes_filter(request: Shape, image: Image) -> bool:
    wanted = request.get("filter", {})
    tag_status = "TAGGED" if image.image_tags else "UNTAGGED"
    is_active = wanted.get("imageStatus", "ANY") in ("ANY", "ACTIVE")
    return is_active and wanted.get("tagStatus", "ANY") in ("ANY", tag_status)


@on_repository("ListImages", "filter", page_key=lambda i: f"{i['imageDigest']} {i['imageTag']}")
def list_images(call: Call, request: Shape, repository: Repository) -> Shape:
    images = (image for image in images_in(call.tx, repository) if passes_filter(request, image))
    return {"imageIds": [id for image in images for id in _ids(image, None)]}


@on_repository("DescribeImages", "imageIds", "filter", page_key="imageDigest")
def describe_images(call: Call, request: Shape, repository: Repository) -> Shape:
    try:
        named = [_named(call, repository, id) for id in request.get("imageIds", ())]
    except AwsError as error:
        if error.code in ("ImageNotFoundException", "ImageTagDoesNotMatchDigest"):
            raise AwsError("ImageNotFoundException", error.message) from None
        raise invalid_parameter(error.message) from None
    images = {image.id: image for image in named or images_in(call.tx, repository)}.values()
    return {"imageDetails": [_detail(repository, i) for i in images if passes_filter(request, i)]}


@on_repository("BatchGetImage", "imageIds", "acceptedMediaTypes")
def batch_get_image(call: Call, request: Shape, repository: Repository) -> Shape:
    # ECR converts to Docker's first schema and to no other, and else answers as it was pushed.
    if not set(request.get("acceptedMediaTypes", MEDIA_TYPES)) & set(MEDIA_TYPES):
        raise invalid_parameter(f"acceptedMediaTypes must have one of {', '.join(MEDIA_TYPES)}.")

    def get(id: Shape) -> list[Shape]:
        return [_shape(repository, _named(call, repository, id), id.get("imageTag"))]

    return _batch(request, "images", get)


@on_repository("BatchDeleteImage", "imageIds")
def batch_delete_image(call: Call, request: Shape, repository: Repository) -> Shape:
    def delete(id: Shape) -> list[Shape]:
        image, tag = _named(call, repository, id), id.get("imageTag")
        return _ids(remove_reference(call.tx, repository, tag or image.digest), tag)

    return _batch(request, "imageIds", delete)


@on_repository("PutImage", "imageManifest", "imageManifestMediaType", "imageTag", "imageDigest")
def put(call: Call, request: Shape, repository: Repository) -> Shape:
    text, tag = request["imageManifest"], request.get("imageTag")
    before = find_image(call.tx, repository, digest_of(text))
    if before and tag in (None, *before.image_tags):
        message = f"The image {before.digest} is already in {described(repository)}"
        raise AwsError("ImageAlreadyExistsException", message + (f", as {tag}" if tag else ""))
    media_type = request.get("imageManifestMediaType", before.media_type if before else None)
    digest = request.get("imageDigest")
    image = put_image(call.tx, repository, text, media_type, tag=tag, digest=digest)
    return {"image": _shape(repository, image, tag)}


def _named(call: Call, repository: Repository, id: Shape) -> Image:
    """It refuses with the codes of a batch's failures."""
    digest, tag = id.get("imageDigest"), id.get("imageTag")
    if not digest and not tag:
        raise AwsError("MissingDigestAndTag", "An image's id needs an imageDigest or an imageTag.")
    if digest and not DIGEST.fullmatch(digest):
        raise AwsError("InvalidImageDigest", f"{shown(digest)} is not a sha256 digest.")
    if tag and not TAG.fullmatch(tag):
        raise AwsError("InvalidImageTag", f"{shown(tag)} is not an image tag.")
    image = require_image(call.tx, repository, tag or id["imageDigest"])
    if digest and digest != image.digest:
        message = f"The tag {tag} is on the image {image.digest}, and not on {digest}."
        raise AwsError("ImageTagDoesNotMatchDigest", message)
    return image


def _batch(request: Shape, member: str, handle: Callable[[Shape], list[Shape]]) -> Shape:
    done, failures = [], []
    for id in request["imageIds"]:
        try:
            done += handle(id)
        except AwsError as error:
            code = error.code.removesuffix("Exception")
            failures.append({"imageId": id, "failureCode": code, "failureReason": error.message})
    return {member: done, "failures": failures}


def _ids(image: Image, only_tag: str | None) -> list[Shape]:
    tags = [only_tag] if only_tag else image.image_tags or [None]
    return [{"imageDigest": image.digest, "imageTag": tag} for tag in tags]


def _shape(repository: Repository, image: Image, tag: str | None) -> Shape:
    return identity(repository) | {
        "imageId": _ids(image, tag)[0],
        "imageManifest": image.manifest,
        "imageManifestMediaType": image.media_type,
    }


def _detail(repository: Repository, image: Image) -> Shape:
    return identity(repository) | {
        "imageDigest": image.digest,
        "imageTags": list(image.image_tags) or None,
        "imageSizeInBytes": image.size,
        "imagePushedAt": image.created,
        "imageManifestMediaType": image.media_type,
        "artifactMediaType": image.artifact_type,
        "subjectManifestDigest": image.subject,
        "lastRecordedPullTime": image.pulled,
        "imageStatus": "ACTIVE",
        "imageScanStatus": NOT_SCANNED if repository.scan_on_push else None,
    }
