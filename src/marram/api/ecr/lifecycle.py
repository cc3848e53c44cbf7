"""Lifecycle policies, and previews of them."""

from datetime import UTC, datetime

from marram.api.ecr.images import passes_filter
from marram.api.ecr.lookup import identity, on_repository
from marram.api.operation import Call, Shape
from marram.cloud.ecr.images import images_in
from marram.cloud.ecr.lifecycle import expiring, read_lifecycle_policy
from marram.cloud.ecr.records import Image, Repository
from marram.cloud.ecr.repositories import described
from marram.cloud.record import now
from marram.wire.errors import AwsError

TEXT = "lifecyclePolicyText"
NEVER = datetime.fromtimestamp(0, UTC)


@on_repository("PutLifecyclePolicy", TEXT)
def put_lifecycle_policy(call: Call, request: Shape, repository: Repository) -> Shape:
    read_lifecycle_policy(request[TEXT])
    call.tx.update(repository, lifecycle_policy=request[TEXT], lifecycle_evaluated=None)
    return identity(repository) | {TEXT: request[TEXT]}


@on_repository("GetLifecyclePolicy")
def get_lifecycle_policy(call: Call, request: Shape, repository: Repository) -> Shape:
    return _shape(repository)


@on_repository("DeleteLifecyclePolicy")
def delete_lifecycle_policy(call: Call, request: Shape, repository: Repository) -> Shape:
    call.tx.update(repository, lifecycle_policy=None, lifecycle_evaluated=None)
    return _shape(repository)


@on_repository("StartLifecyclePolicyPreview", TEXT)
def start_lifecycle_policy_preview(call: Call, request: Shape, repository: Repository) -> Shape:
    text = request.get(TEXT) or _shape(repository)[TEXT]
    read_lifecycle_policy(text)
    call.tx.update(repository, previewed_policy=text)
    return identity(repository) | {TEXT: text, "status": "COMPLETE"}


@on_repository("GetLifecyclePolicyPreview", "imageIds", "filter", page_key="imageDigest")
def get_lifecycle_policy_preview(call: Call, request: Shape, repository: Repository) -> Shape:
    if (text := repository.previewed_policy) is None:
        message = f"There is no preview for {described(repository)}"
        raise AwsError("LifecyclePolicyPreviewNotFoundException", message)
    expired = expiring(text, images_in(call.tx, repository), now())
    results = [
        {
            "imageDigest": image.digest,
            "imageTags": list(image.image_tags),
            "imagePushedAt": image.created,
            "action": {"type": "EXPIRE"},
            "appliedRulePriority": priority,
            "storageClass": "STANDARD",
        }
        for image, priority in expired
        if passes_filter(request, image)
        and any(_names(id, image) for id in request.get("imageIds", [{}]))
    ]
    return identity(repository) | {
        TEXT: text,
        "status": "COMPLETE",
        "previewResults": results,
        "summary": {"expiringImageTotalCount": len(expired)},
    }


def _names(id: Shape, image: Image) -> bool:
    has_tag = id.get("imageTag") in (None, *image.image_tags)
    return has_tag and id.get("imageDigest") in (None, image.digest)


def _shape(repository: Repository) -> Shape:
    if repository.lifecycle_policy is None:
        message = f"Lifecycle policy does not exist for {described(repository)}"
        raise AwsError("LifecyclePolicyNotFoundException", message)
    evaluated = repository.lifecycle_evaluated or NEVER
    return identity(repository) | {TEXT: repository.lifecycle_policy, "lastEvaluatedAt": evaluated}
