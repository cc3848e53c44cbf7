"""Writes one-layer container images as an OCI archive. The same input gives the same bytes."""

import hashlib
import io
import json
import tarfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from marram.images.saved_documents import OCI, OCI_MANIFEST


@dataclass(frozen=True)
class File:
    content: bytes
    mode: int = 0o644


@dataclass(frozen=True)
class Folder:
    mode: int = 0o755


@dataclass(frozen=True)
class Link:
    target: str


Tree = Mapping[str, File | Folder | Link]


@dataclass(frozen=True)
class Image:
    name: str
    tree: Tree
    config: Mapping[str, Any]


def archive(images: Iterable[Image]) -> bytes:
    files = {"oci-layout": File(_json({"imageLayoutVersion": "1.0.0"}))}

    def blob(kind: str, content: bytes) -> dict[str, Any]:
        digest = hashlib.sha256(content).hexdigest()
        files[f"blobs/sha256/{digest}"] = File(content)
        return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(content)}

    def add(image: Image) -> dict[str, Any]:
        layer = blob("layer.v1.tar", _tar(image.tree))
        config = {
            "architecture": "amd64",
            "os": "linux",
            "config": image.config,
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "config": blob("config.v1+json", _json(config)),
            "layers": [layer],
        }
        name = {"annotations": {"io.containerd.image.name": image.name}}
        return blob("manifest.v1+json", _json(manifest)) | name

    index = {"schemaVersion": 2, "manifests": [add(image) for image in images]}
    return _tar({**files, "index.json": File(_json(index))})


def _json(document: object) -> bytes:
    return json.dumps(document, sort_keys=True).encode()


def _tar(tree: Tree) -> bytes:
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as tar:
        for name, entry in sorted(tree.items()):
            member, content = tarfile.TarInfo(name), b""
            match entry:
                case File(content, mode):
                    member.size, member.mode = len(content), mode
                case Folder(mode):
                    member.type, member.mode = tarfile.DIRTYPE, mode
                case Link(target):
                    member.type, member.mode, member.linkname = tarfile.SYMTYPE, 0o777, target
            tar.addfile(member, io.BytesIO(content))
    return output.getvalue()
