"""Reads manifests and indexes, in Docker's types and OCI's."""

import hashlib
import re
from typing import Annotated, Literal

import msgspec

from marram.images.references import DIGEST
from marram.wire.errors import AwsError, shown

MAX_MANIFEST_BYTES = 256 * 1024
MAX_REFERENCES = 1000
TAG = re.compile(r"\w[\w.-]{0,299}", re.ASCII)

OCI_INDEX = "application/vnd.oci.image.index.v1+json"
INDEX_TYPES = (OCI_INDEX, "application/vnd.docker.distribution.manifest.list.v2+json")
MEDIA_TYPES = (
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    *INDEX_TYPES,
)

MediaType = Annotated[str, msgspec.Meta(max_length=255)]


class Descriptor(msgspec.Struct, frozen=True, rename="camel"):
    digest: Annotated[str, msgspec.Meta(pattern=rf"^{DIGEST.pattern}\Z")]
    size: Annotated[int, msgspec.Meta(ge=0, lt=2**50)]
    media_type: MediaType = ""
    urls: tuple[str, ...] | None = None
    """Where a layer is that no registry may hold."""


References = Annotated[tuple[Descriptor, ...], msgspec.Meta(max_length=MAX_REFERENCES)]


class Manifest(msgspec.Struct, frozen=True, rename="camel"):
    schema_version: Literal[2]
    media_type: MediaType = ""
    artifact_type: MediaType = ""
    config: Descriptor | None = None
    layers: References | None = None
    manifests: References | None = None
    subject: Descriptor | None = None
    annotations: dict[str, str] | None = None

    @property
    def blobs(self) -> list[Descriptor]:
        """Those that its repository must have."""
        layers = [layer for layer in self.layers or () if not layer.urls]
        return [self.config, *layers] if self.config else []


def digest_of(text: str) -> str:
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def read_manifest(text: str, declared_type: str | None) -> Manifest:
    """Its media type is its own, or else the declared one."""
    if (size := len(text.encode())) > MAX_MANIFEST_BYTES:
        raise invalid_manifest(f"It has {size} bytes, and the limit is {MAX_MANIFEST_BYTES}")
    try:
        manifest = msgspec.json.decode(text, type=Manifest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise invalid_manifest(str(error)) from None
    media_type = manifest.media_type or declared_type or ""
    if media_type not in MEDIA_TYPES:
        raise invalid_manifest(
            f"Its media type is {shown(media_type)}, and must be one of {', '.join(MEDIA_TYPES)}"
        )
    if declared_type in MEDIA_TYPES and declared_type != media_type:
        raise invalid_manifest(f"It was sent as {declared_type}, but says that it is {media_type}")
    if media_type in INDEX_TYPES:
        if manifest.manifests is None or manifest.config or manifest.layers:
            raise invalid_manifest("An index must have manifests, and no config or layers")
    elif manifest.config is None or manifest.manifests:
        raise invalid_manifest("An image's manifest must have a config, and no manifests")
    return msgspec.structs.replace(manifest, media_type=media_type)


def invalid_manifest(cause: str) -> AwsError:
    return AwsError("InvalidParameterException", f"The image manifest is invalid. {cause}.")
