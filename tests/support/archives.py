"""Saved image archives, put together part by part."""

import hashlib
import io
import json
import tarfile

OCI = "application/vnd.oci.image"
LAYER = b"a layer"


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def config(architecture="amd64", layers=(LAYER,)):
    rootfs = {"type": "layers", "diff_ids": list(map(digest, layers))}
    return json.dumps({"os": "linux", "architecture": architecture, "rootfs": rootfs}).encode()


def tar(files, prefix=""):
    """Text is a link's target, and what is not bytes is JSON."""
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(prefix + name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return output.getvalue()


def old_docker(tags=("nginx:1.27",), layer=LAYER, **options):
    name = f"{digest(config(**options))[7:]}.json"
    entry = {"Config": name, "RepoTags": tags, "Layers": ["a/layer.tar"]}
    return {"a/layer.tar": layer, name: config(**options), "manifest.json": [entry]}


class Layout(dict):
    def add(self, kind, content):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self[f"blobs/sha256/{digest(content)[7:]}"] = content
        return {"mediaType": f"{OCI}.{kind}", "digest": digest(content), "size": len(content)}

    def image(self, architecture="amd64", layer=LAYER):
        manifest = {
            "config": self.add("config.v1+json", config(architecture, [layer])),
            "layers": [self.add("layer.v1.tar", layer)],
        }
        platform = {"os": "linux", "architecture": architecture}
        return self.add("manifest.v1+json", manifest) | {"platform": platform}

    def index(self, *children):
        return self.add("index.v1+json", {"schemaVersion": 2, "manifests": children})

    def listing(self, *descriptors):
        return {**self, "index.json": {"manifests": descriptors}}


def called(descriptor, name, key="io.containerd.image.name"):
    return descriptor | {"annotations": {key: name}}
