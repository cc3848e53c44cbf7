"""Puts, finds and removes a repository's images."""

from marram.cloud.ecr.layers import layers_not_found
from marram.cloud.ecr.manifests import TAG, Manifest, digest_of, invalid_manifest, read_manifest
from marram.cloud.ecr.records import PUSH_TIME, Image, Layer, Repository
from marram.cloud.ecr.repositories import described
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.cloud.wildcards import matches
from marram.wire.errors import AwsError, shown

MAX_IMAGE_TAGS = 1000


def images_in(tx: Transaction, repository: Repository) -> list[Image]:
    return tx.all(Image, repository_id=repository.id)


def find_image(tx: Transaction, repository: Repository, reference: str) -> Image | None:
    """By a digest, which has a colon, or by a tag."""
    if ":" in reference:
        return tx.get(Image, repository.id_for(reference))
    return tx.find(Image, repository_id=repository.id, image_tags=reference)


def require_image(tx: Transaction, repository: Repository, reference: str) -> Image:
    if image := find_image(tx, repository, reference):
        return image
    message = f"Requested image not found: {shown(reference)} is not in {described(repository)}"
    raise AwsError("ImageNotFoundException", message)


def referrers_of(tx: Transaction, repository: Repository, digest: str) -> list[Image]:
    return tx.all(Image, repository_id=repository.id, subject=digest)


def index_naming(tx: Transaction, image: Image) -> Image | None:
    return tx.find(Image, repository_id=image.repository_id, children=image.digest)


def put_image(
    tx: Transaction,
    repository: Repository,
    text: str,
    media_type: str | None,
    *,
    tag: str | None,
    digest: str | None,
) -> Image:
    manifest, actual = read_manifest(text, media_type), digest_of(text)
    if digest not in (None, actual):
        message = f"The manifest's digest is {actual}, and not {shown(digest)}."
        raise AwsError("ImageDigestDoesNotMatchException", message)
    image = find_image(tx, repository, actual) or _new_image(tx, repository, text, manifest)
    if tag is None:
        return tx.update(image, kept_until=now() + PUSH_TIME)
    if tag in image.image_tags:
        return image
    if len(image.image_tags) >= MAX_IMAGE_TAGS:
        message = f"The image {actual} has {MAX_IMAGE_TAGS} tags, which is the limit."
        raise AwsError("LimitExceededException", message)
    holder = _holder_to_replace(tx, repository, tag)
    image = tx.update(image, image_tags=(*image.image_tags, tag), kept_until=None)
    if holder:
        _untag(tx, repository, holder, tag)
    return image


def remove_reference(tx: Transaction, repository: Repository, reference: str) -> Image:
    """As in ECR, an image goes with its digest or its last tag. Returns it as it was."""
    image = require_image(tx, repository, reference)
    if reference in image.image_tags and (repository.loaded or len(image.image_tags) > 1):
        _untag(tx, repository, image, reference)
    elif index := index_naming(tx, image):
        message = f"Requested image referenced by manifest list: [{index.digest}]"
        raise AwsError("ImageReferencedByManifestList", message)
    else:
        remove_image(tx, repository, image)
    return image


def remove_image(tx: Transaction, repository: Repository, image: Image) -> None:
    """Signatures and the like that refer to it go too, unless a tag or an index keeps them."""
    doomed = [image]
    while doomed:
        tx.delete(gone := doomed.pop())
        parts = referrers_of(tx, repository, gone.digest)
        if repository.loaded:
            # No lifecycle policy would ever come for what an image leaves behind here.
            parts += filter(None, (find_image(tx, repository, c) for c in gone.children))
            for id in gone.layer_ids:
                tx.update(tx.require(Layer, id), kept_until=now())
        doomed += [part for part in parts if not part.image_tags and not index_naming(tx, part)]


def _new_image(tx: Transaction, repository: Repository, text: str, manifest: Manifest) -> Image:
    digest = digest_of(text)
    sizes = [child.size for child in _children(tx, repository, manifest)]
    configured_as = manifest.config.media_type if manifest.config else None
    return Image(
        id=repository.id_for(digest),
        owner=repository.key,
        repository_id=repository.id,
        digest=digest,
        manifest=text,
        media_type=manifest.media_type,
        artifact_type=manifest.artifact_type or configured_as,
        size=max(sizes, default=sum(layer.size for layer in manifest.layers or ())),
        layer_ids=_layer_ids(tx, repository, manifest),
        children=tuple(child.digest for child in manifest.manifests or ()),
        subject=manifest.subject.digest if manifest.subject else None,
    )


def _layer_ids(tx: Transaction, repository: Repository, manifest: Manifest) -> tuple[str, ...]:
    ids, missing = set(), []
    for blob in manifest.blobs:
        layer = tx.get(Layer, repository.id_for(blob.digest))
        if layer is None:
            missing.append(blob.digest)
        elif layer.size != blob.size:
            raise invalid_manifest(f"{blob.digest} has {layer.size} bytes, and not {blob.size}")
        else:
            ids.add(layer.id)
    if missing:
        raise layers_not_found(repository, missing)
    return tuple(sorted(ids))


def _children(tx: Transaction, repository: Repository, manifest: Manifest) -> list[Image]:
    found = {c.digest: find_image(tx, repository, c.digest) for c in manifest.manifests or ()}
    missing = [digest for digest, image in found.items() if image is None]
    # A saved image often has the index of every platform, and the layers of only one.
    if missing and not (repository.loaded and any(found.values())):
        message = f"Images with digests {shown(missing)} do not exist in {described(repository)}"
        raise AwsError("ReferencedImagesNotFoundException", message)
    return [image for image in found.values() if image]


def _holder_to_replace(tx: Transaction, repository: Repository, tag: str) -> Image | None:
    if not TAG.fullmatch(tag):
        raise AwsError(
            "InvalidParameterException",
            f"The image tag {shown(tag)} must be at most 300 letters, digits and '_', '.' or '-', "
            "and must not begin with '.' or '-'.",
        )
    if holder := find_image(tx, repository, tag):
        excluded = any(matches(pattern, tag) for pattern in repository.mutability_exclusions)
        if repository.immutable != excluded:
            raise AwsError(
                "ImageTagAlreadyExistsException",
                f"The image tag '{tag}' already exists in the '{repository.name}' repository and "
                "cannot be overwritten because the tag is immutable.",
            )
    return holder


def _untag(tx: Transaction, repository: Repository, image: Image, tag: str) -> None:
    """A loaded image is kept only for its names."""
    image = tx.update(image, image_tags=tuple(other for other in image.image_tags if other != tag))
    if repository.loaded and not image.image_tags and not index_naming(tx, image):
        remove_image(tx, repository, image)
