"""A copy of a local checkout, kept in the cluster's Secrets, which stands in for its repository.

One Secret describes the copy, and names the others, which hold its parts. It is written last, so a
reader never sees half of one.
"""

import asyncio
import base64
import hashlib
import zlib
from pathlib import Path, PurePosixPath

import msgspec

from marram.gitops.errors import RenderError
from marram.gitops.sync.cluster import Cluster, several
from marram.gitops.sync.definitions import NAMESPACE
from marram.gitops.sync.tracking import Ref, reference_to
from marram.kube.objects import Object, manifest

LABEL, PART_LABEL = "marram.internal/checkout", "marram.internal/checkout-part"
SECRETS = f"/api/v1/namespaces/{NAMESPACE}/secrets"
COPIES = f"{SECRETS}?labelSelector={LABEL}"
PART_BYTES = 768 << 10
MOST_BYTES = 32 << 20

Files = dict[str, bytes | Path]
"""By relative path: a file's content, or a link's target."""


class Copy(msgspec.Struct, frozen=True):
    repositories: tuple[str, ...]
    revision: str
    digest: str
    parts: tuple[str, ...]


class _Packed(msgspec.Struct):
    files: dict[str, bytes]
    links: dict[str, str]


def pack(files: Files) -> bytes:
    contents = {name: each for name, each in files.items() if isinstance(each, bytes)}
    links = {name: str(each) for name, each in files.items() if isinstance(each, Path)}
    return zlib.compress(msgspec.msgpack.encode(_Packed(contents, links), order="sorted"))


async def store(
    cluster: Cluster, repositories: list[str], commit: str | None, packed: bytes
) -> None:
    """Replaces the copy of the first of these repositories."""
    digest, owner = hashlib.sha256(packed).hexdigest(), _label(repositories[0])
    parts = {
        f"checkout-{owner}-{digest[:12]}-{index}": packed[start : start + PART_BYTES]
        for index, start in enumerate(range(0, len(packed), PART_BYTES))
    }
    await several(cluster.put(_secret(name, PART_LABEL, owner, parts[name])) for name in parts)
    copy = Copy(tuple(repositories), commit or f"local-{digest[:12]}", digest, tuple(parts))
    head = await cluster.put(_secret(f"checkout-{owner}", LABEL, owner, msgspec.json.encode(copy)))
    await several(_give(cluster, name, head) for name in parts)
    await _delete(cluster, PART_LABEL, owner, copy.parts)


async def keep_for(cluster: Cluster, repository: str, root: Object) -> None:
    """The copy goes with the last root that was installed from it."""
    await _give(cluster, f"checkout-{_label(repository)}", root)


async def remove(cluster: Cluster, repository: str) -> None:
    for label in (LABEL, PART_LABEL):
        await _delete(cluster, label, _label(repository))


async def stored(cluster: Cluster) -> list[Copy]:
    try:
        return [msgspec.json.decode(_held(each), type=Copy) for each in await cluster.items(COPIES)]
    except (msgspec.DecodeError, KeyError) as error:
        raise _damaged(error) from None


async def unpacked(cluster: Cluster, copy: Copy, parent: Path) -> Path:
    folder = parent / hashlib.sha256(copy.digest.encode()).hexdigest()[:16]
    done = folder.with_suffix(".whole")
    if not done.exists():
        refs = (Ref("", "Secret", NAMESPACE, name, "v1") for name in copy.parts)
        secrets = await several(map(cluster.find, refs))
        try:
            packed = b"".join(_held(each or {}) for each in secrets)
            await asyncio.to_thread(_unpack, packed, folder)
        except (msgspec.DecodeError, zlib.error, KeyError, ValueError, OSError) as error:
            raise _damaged(error) from None
        done.touch()
    return folder


def _unpack(packed: bytes, folder: Path) -> None:
    """Links are made last, so nothing is written through one."""
    content = msgspec.msgpack.decode(zlib.decompress(packed), type=_Packed)
    folder.mkdir(parents=True, exist_ok=True)
    for name in map(PurePosixPath, [*content.files, *content.links]):
        if name.is_absolute() or ".." in name.parts:
            raise ValueError(f"{name} is outside it")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    for path, data in content.files.items():
        (folder / path).write_bytes(data)
    for path, target in content.links.items():
        (folder / path).unlink(missing_ok=True)
        (folder / path).symlink_to(target)


async def _delete(cluster: Cluster, label: str, owner: str, kept: tuple[str, ...] = ()) -> None:
    secrets = await cluster.items(f"{SECRETS}?labelSelector={label}={owner}")
    await several(cluster.discard(each) for each in secrets if each["metadata"]["name"] not in kept)


async def _give(cluster: Cluster, name: str, owner: Object) -> None:
    changes = {"metadata": {"ownerReferences": [reference_to(owner)]}}
    await cluster.patch(f"{SECRETS}/{name}", changes, strategic=True)


def _label(repository: str) -> str:
    return hashlib.sha256(repository.encode()).hexdigest()[:8]


def _secret(name: str, label: str, owner: str, content: bytes) -> Object:
    data = {"content": base64.b64encode(content).decode()}
    return manifest("v1", "Secret", name, NAMESPACE, labels={label: owner}, data=data)


def _held(secret: Object) -> bytes:
    return base64.b64decode(secret["data"]["content"])


def _damaged(error: Exception) -> RenderError:
    return RenderError(f"A checkout's copy cannot be unpacked: {error!r}. Install it again.")
