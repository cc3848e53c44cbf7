"""The JSON documents in a saved image archive, as far as loading reads them."""

import msgspec

OCI = "application/vnd.oci.image"
OCI_MANIFEST = f"{OCI}.manifest.v1+json"
MANIFESTS = (OCI_MANIFEST, "application/vnd.docker.distribution.manifest.v2+json")
INDEXES = (f"{OCI}.index.v1+json", "application/vnd.docker.distribution.manifest.list.v2+json")


class Platform(msgspec.Struct):
    os: str = "unknown"
    architecture: str = "unknown"
    variant: str = ""

    def __str__(self) -> str:
        parts = filter(None, (self.os, self.architecture, self.variant))
        return "".join(filter(str.isprintable, "/".join(parts)[:40]))

    @property
    def is_of_nodes(self) -> bool:
        return (self.os, self.architecture) == ("linux", "amd64")


class Descriptor(msgspec.Struct, rename="camel", omit_defaults=True):
    digest: str
    size: int
    media_type: str = ""
    platform: Platform | None = None
    annotations: dict[str, str] | None = None

    @property
    def name(self) -> str | None:
        notes = self.annotations or {}
        # Podman and skopeo put a whole name here, and most others only a tag.
        reference = notes.get("org.opencontainers.image.ref.name", "")
        whole = reference if set(reference) & set("/:") else None
        return notes.get("io.containerd.image.name") or whole

    @property
    def is_for_nodes(self) -> bool:
        """From an index, containerd takes no variant that needs a newer processor."""
        platform = self.platform
        return platform is None or (platform.is_of_nodes and platform.variant in ("", "v1"))


class Index(msgspec.Struct):
    manifests: list[Descriptor] | None = None


class Manifest(msgspec.Struct, rename="camel"):
    config: Descriptor
    layers: list[Descriptor]
    schema_version: int = 2
    media_type: str = OCI_MANIFEST


class RootFs(msgspec.Struct):
    diff_ids: list[str]


class Config(Platform):
    rootfs: RootFs | None = None


class DockerEntry(msgspec.Struct, rename="pascal"):
    """One image in the manifest.json of `docker save`."""

    config: str
    layers: list[str]
    repo_tags: list[str] | None = None
