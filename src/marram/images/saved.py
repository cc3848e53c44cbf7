"""Finds the images in an OCI archive or one of `docker save`, and checks every byte of them."""

import gzip
import hashlib
import io
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import TypeVar

import msgspec

from marram.images.errors import ImageError
from marram.images.references import DIGEST, Reference, parse_reference
from marram.images.saved_documents import (
    INDEXES,
    MANIFESTS,
    OCI,
    OCI_MANIFEST,
    Config,
    Descriptor,
    DockerEntry,
    Index,
    Manifest,
    Platform,
)
from marram.images.tar_files import CHUNK_BYTES, GZIP, ZSTD, Extent, TarFiles

MAX_DOCUMENT_BYTES = 4 * 1024 * 1024
MAX_NAMES = 1000
MAX_LAYERS = 500
MAX_NESTING = 4

T = TypeVar("T")


@dataclass(frozen=True)
class Part:
    media_type: str
    digest: str
    size: int
    content: Extent | bytes

    def chunks(self) -> Iterable[bytes]:
        return [self.content] if isinstance(self.content, bytes) else self.content.chunks()

    @property
    def descriptor(self) -> Descriptor:
        return Descriptor(self.digest, self.size, self.media_type)


@dataclass(frozen=True)
class SavedImage:
    """Only what nodes run of it. Its index is kept whole, and so is its digest."""

    name: Reference
    blobs: tuple[Part, ...]
    manifests: tuple[Part, ...]
    """Each before the index that lists it. The last is what the name stands for."""


def saved_images(files: TarFiles, name: Reference | None = None) -> list[SavedImage]:
    """With `name`, the archive must hold one image, which gets that name in place of its own."""
    archive = _Archive(files)
    if "index.json" not in files and "manifest.json" not in files:
        raise ImageError(
            "It has neither index.json nor manifest.json at its top, so it is not a saved image. "
            "Use `docker save`, not `docker export`."
        )
    index = archive.read("index.json", Index).manifests if "index.json" in files else None
    listed: list[tuple[str | None, Descriptor | DockerEntry]] = [(d.name, d) for d in index or []]
    # Docker 25 and later write both. Only the index has the digests that a registry gave.
    if not any(own for own, _ in listed) and "manifest.json" in files:
        entries = archive.read("manifest.json", list[DockerEntry])
        if not listed or any(entry.repo_tags for entry in entries):
            listed = [(tag, entry) for entry in entries for tag in entry.repo_tags or [""]]
    return [archive.image(each, sources) for each, sources in _by_name(listed, name).items()]


def _by_name(
    listed: list[tuple[str | None, T]], name: Reference | None
) -> dict[Reference, list[T]]:
    if not 0 < len(listed) <= MAX_NAMES:
        raise ImageError(f"It lists {len(listed)} images, and must list 1 to {MAX_NAMES}.")
    # Beside images that have names, those with none are signatures and attestations.
    named = [(own, source) for own, source in listed if own]
    if name:
        return {name: [source for _, source in named or listed]}
    if not named:
        raise ImageError("Its image has no name. Give it one with --name.")
    found: dict[Reference, list[T]] = {}
    for own, source in named:
        found.setdefault(parse_reference(own), []).append(source)
    return found


class _Archive:
    def __init__(self, files: TarFiles) -> None:
        self._files = files
        # Images share layers.
        self._digest = cache(lambda extent: _digest(extent.chunks()))
        self._unzipped_digest = cache(lambda extent: _digest(_unzipped(extent)))

    def read(self, path: str, kind: type[T]) -> T:
        extent = self._files.find(path)
        if extent.size > MAX_DOCUMENT_BYTES:
            raise ImageError(f"Its {path[:200]!r} is over {MAX_DOCUMENT_BYTES // 2**20} MiB.")
        try:
            return msgspec.json.decode(extent.head(extent.size), type=kind)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise ImageError(f"Its {path[:200]!r} is not valid: {error}.") from None

    def image(self, name: Reference, sources: Sequence[Descriptor | DockerEntry]) -> SavedImage:
        entries = {each.config: each for each in sources if isinstance(each, DockerEntry)}
        descriptors = [each for each in sources if isinstance(each, Descriptor)]
        runnable = {each.digest: each for each in descriptors if each.is_for_nodes}
        if len(entries) + len(runnable) > 1:
            raise ImageError(f"It holds several images, and only one can be called {name}.")
        if entries:
            image = self._from_docker(name, *entries.values())
        else:
            image = self._from_index(name, descriptors, MAX_NESTING)
        if name.tag is None and name.digest != (actual := image.manifests[-1].digest):
            raise ImageError(f"An image whose digest is {actual} cannot be called {name}.")
        return image

    def _from_index(self, name: Reference, listed: list[Descriptor], depth: int) -> SavedImage:
        saved = [each for each in listed if _path(each) in self._files]
        runnable = (each for each in saved if each.is_for_nodes)
        chosen = min(runnable, key=lambda each: each.platform is None, default=None)
        if chosen is None:
            raise _other_platforms(name, [each.platform for each in saved if each.platform])
        top = self._part(chosen)
        if chosen.media_type in INDEXES and depth:
            children = self.read(_path(chosen), Index).manifests or []
            image = self._from_index(name, children, depth - 1)
            return replace(image, manifests=(*image.manifests, top))
        if chosen.media_type not in MANIFESTS:
            raise ImageError(f"{name} is a {chosen.media_type[:100]!r}, not a container image.")
        manifest = self.read(_path(chosen), Manifest)
        config = self._part(manifest.config)
        self._diff_ids(name, _path(manifest.config), len(manifest.layers))
        return SavedImage(name, (config, *map(self._part, manifest.layers)), (top,))

    def _from_docker(self, name: Reference, entry: DockerEntry) -> SavedImage:
        diff_ids = self._diff_ids(name, entry.config, len(entry.layers))
        extent = self._files.find(entry.config)
        config = Part(f"{OCI}.config.v1+json", self._digest(extent), extent.size, extent)
        # Whichever tool saved it, the file is named after its digest.
        claimed = f"sha256:{entry.config.removesuffix('.json')[-64:]}"
        if DIGEST.fullmatch(claimed) and claimed != config.digest:
            raise _damaged(entry.config)
        layers = list(map(self._docker_layer, entry.layers, diff_ids))
        body = msgspec.json.encode(
            Manifest(config.descriptor, [each.descriptor for each in layers])
        )
        manifest = Part(OCI_MANIFEST, _digest([body]), len(body), body)
        return SavedImage(name, (config, *layers), (manifest,))

    def _docker_layer(self, path: str, diff_id: str) -> Part:
        extent = self._files.find(path)
        suffix = "+gzip" if extent.head(2) == GZIP else "+zstd" if extent.head(4) == ZSTD else ""
        plain_digest = self._unzipped_digest if suffix else self._digest
        # Python has no zstd, so containerd is the first to check such a layer.
        if suffix != "+zstd" and plain_digest(extent) != diff_id:
            raise _damaged(path)
        return Part(f"{OCI}.layer.v1.tar{suffix}", self._digest(extent), extent.size, extent)

    def _diff_ids(self, name: Reference, config_path: str, layers: int) -> list[str]:
        """The layers' digests when unpacked, from a configuration that nodes can run."""
        config = self.read(config_path, Config)
        if config.rootfs is None:
            raise ImageError(f"{name} has no root file system, so it is not a container image.")
        if not config.is_of_nodes:
            raise _other_platforms(name, [config])
        if layers > MAX_LAYERS:
            raise ImageError(f"{name} has {layers} layers, and may have {MAX_LAYERS}.")
        if layers != (wanted := len(config.rootfs.diff_ids)):
            raise ImageError(f"{name} has {layers} layers, but its configuration lists {wanted}.")
        return config.rootfs.diff_ids

    def _part(self, descriptor: Descriptor) -> Part:
        path = _path(descriptor)
        if path not in self._files:
            raise ImageError(
                f"It lacks {path}. Pull the image with `--platform linux/amd64`, and save it again."
            )
        extent = self._files.find(path)
        if (extent.size, self._digest(extent)) != (descriptor.size, descriptor.digest):
            raise _damaged(path)
        return Part(descriptor.media_type, descriptor.digest, descriptor.size, extent)


def _path(descriptor: Descriptor) -> str:
    if not DIGEST.fullmatch(descriptor.digest):
        raise ImageError(f"It names {descriptor.digest[:100]!r}, which is not a SHA-256 digest.")
    return f"blobs/{descriptor.digest.replace(':', '/')}"


def _digest(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return f"sha256:{digest.hexdigest()}"


class _Stream(io.RawIOBase):
    def __init__(self, extent: Extent) -> None:
        self._rest = extent

    def read(self, size: int = -1) -> bytes:
        rest, data = self._rest, self._rest.head(size)
        self._rest = replace(rest, offset=rest.offset + len(data), size=rest.size - len(data))
        return data


def _unzipped(extent: Extent) -> Iterator[bytes]:
    """A damaged stream ends early, which its digest shows."""
    with suppress(OSError, EOFError, zlib.error), gzip.open(_Stream(extent)) as stream:
        yield from iter(partial(stream.read, CHUNK_BYTES), b"")


def _damaged(path: str) -> ImageError:
    return ImageError(f"It is damaged: {path[:200]!r} does not match its digest.")


def _other_platforms(name: Reference, platforms: Sequence[Platform]) -> ImageError:
    others = sorted({str(each) for each in platforms if each.os != "unknown"})[:10]
    return ImageError(
        f"Nodes run linux/amd64, but of {name} it holds {', '.join(others) or 'no platform'}. "
        "Pull or build the image with `--platform linux/amd64`, and save it again."
    )
