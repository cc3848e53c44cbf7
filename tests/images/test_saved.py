"""Reading saved image archives, as tools write them and as they arrive."""

import bz2
import gzip
import json
import lzma
import os
import random
import tarfile
import tracemalloc
from types import SimpleNamespace

import pytest

from marram.images.errors import ImageError
from marram.images.references import parse_reference
from marram.images.saved import saved_images
from marram.images.tar_files import tar_files
from tests.support.archives import LAYER, Layout, called, config, digest, old_docker, tar


@pytest.fixture
def read(tmp_path):
    def read(archive, name=None):
        path = tmp_path / "saved"
        path.write_bytes(archive if isinstance(archive, bytes) else tar(archive))
        with path.open("rb") as file, tar_files(file) as files:
            return {
                str(image.name): SimpleNamespace(
                    layers=[b"".join(blob.chunks()) for blob in image.blobs[1:]],
                    manifest=json.loads(b"".join(image.manifests[0].chunks())),
                    digests=[manifest.digest for manifest in image.manifests],
                )
                for image in saved_images(files, name and parse_reference(name))
            }

    return read


@pytest.mark.parametrize(
    ("name", "whole"),
    [
        ("nginx", "docker.io/library/nginx:latest"),
        ("index.docker.io/nginx:1.27", "docker.io/library/nginx:1.27"),
        ("team/app:V1_2", "docker.io/team/app:V1_2"),
        ("localhost/app", "localhost/app:latest"),
        ("registry:5000/a/b", "registry:5000/a/b:latest"),
        (f"ghcr.io/x/y@{digest(b'')}", f"ghcr.io/x/y@{digest(b'')}"),
    ],
)
def test_names_are_spelled_out(name, whole):
    assert str(parse_reference(name)) == whole


@pytest.mark.parametrize(
    "name", ["", "Nginx", "a:", "a/../b", "https://a.io/b", "a:1\n", "a?ns=b", "a" * 300, "a@b"]
)
def test_what_is_not_a_name_is_refused(name):
    with pytest.raises(ImageError, match="not an image's name"):
        parse_reference(name)


@pytest.mark.parametrize(
    "wrap",
    [bytes, gzip.compress, bz2.compress, lzma.compress, lambda b: gzip.compress(gzip.compress(b))],
)
def test_old_docker_archives(read, wrap):
    images = read(wrap(tar(old_docker(["nginx:1.27", "ghcr.io/x/y:z"]), prefix="./")))
    assert list(images) == ["docker.io/library/nginx:1.27", "ghcr.io/x/y:z"]
    image = images["ghcr.io/x/y:z"]
    assert image.layers == [LAYER]
    assert image.manifest["schemaVersion"] == 2
    assert image.manifest["layers"] == [Layout().add("layer.v1.tar", LAYER)]


def test_a_layer_may_be_a_link_and_compressed(read):
    packed = gzip.compress(LAYER)
    (image,) = read(old_docker(layer="../b/layer.tar") | {"b/layer.tar": packed}).values()
    assert image.manifest["layers"] == [Layout().add("layer.v1.tar+gzip", packed)]


def test_an_archive_comes_through_a_pipe():
    reading, writing = os.pipe()
    with os.fdopen(writing, "wb") as pipe:
        pipe.write(tar(old_docker()))
    with os.fdopen(reading, "rb") as pipe, tar_files(pipe) as files:
        assert [image.name.tag for image in saved_images(files)] == ["1.27"]


def test_an_index_keeps_its_digest_with_platforms_absent(read):
    layout = Layout()
    amd64, other = layout.image(), layout.image(layer=b"another")
    index = layout.index(Layout().image("arm64"), layout.image("s390x", b"big"), amd64)
    podman = called(other, "localhost/app:1", "org.opencontainers.image.ref.name")
    listing = layout.listing(called(index, "nginx:1.27"), podman, layout.image("unknown"))
    nginx, app = read(old_docker(["stale:1"]) | listing).values()
    assert (nginx.digests, nginx.layers) == ([amd64["digest"], index["digest"]], [LAYER])
    assert (app.digests, app.layers) == ([other["digest"]], [b"another"])


def test_an_image_with_no_name_is_given_one(read):
    layout = Layout()
    tagged = called(layout.image(), "latest", "org.opencontainers.image.ref.name")
    for archive in (layout.listing(layout.image("arm64"), tagged), old_docker(None)):
        with pytest.raises(ImageError, match="--name"):
            read(archive)
        assert read(archive, "app:1")["docker.io/library/app:1"].layers == [LAYER]


def test_a_name_must_fit_the_archive(read):
    layout = Layout()
    first, second = layout.image(), layout.image(layer=b"another")
    with pytest.raises(ImageError, match="several images"):
        read(layout.listing(first, second), "app")
    with pytest.raises(ImageError, match="cannot be called"):
        read(layout.listing(first), f"app@{second['digest']}")
    assert read(layout.listing(first), f"app@{first['digest']}")


def bad_archives():
    good, layout = tar(old_docker()), Layout()
    image, layer = called(layout.image(), "app"), f"blobs/sha256/{digest(LAYER)[7:]}"
    whole = layout.listing(image)
    foreign = layout.index(Layout().image(layer=b"absent"), layout.image("arm64"))
    deep = image
    for _ in range(9):
        deep = layout.index(deep)
    long_name = tarfile.TarInfo("x")
    long_name.type, long_name.size = tarfile.GNUTYPE_LONGNAME, 2**32
    (config_name,) = (name for name in old_docker() if len(name) > 64)
    return [
        ("empty", b""),
        ("not a tar", b"<html>Not Found</html>"),
        ("zstd -dc", b"\x28\xb5\x2f\xfd...."),
        ("PowerShell", good.decode().encode("utf-16")),
        ("cut short", good[:515]),
        ("cut short", good[:1024]),
        ("cut short", gzip.compress(good)[:-9]),
        ("damaged: CRC", gzip.compress(good)[:-8] + bytes(8)),
        ("damaged at byte 1024", good[:1024] + b"?" + good[1025:]),
        ("too long names", long_name.tobuf(tarfile.GNU_FORMAT)),
        ("docker export", {"bin/sh": b""}),
        ("lists 0 images", {"manifest.json": []}),
        ("lists 1001 images", old_docker([f"a:{n}" for n in range(1001)])),
        ("not valid", {"manifest.json": b"[" * 100_000}),
        ("over 4 MiB", {"index.json": bytes(2**22 + 1)}),
        ("not an image's name", old_docker(["../../admin"])),
        ("no file 'etc/passwd'", old_docker(layer="/etc/passwd")),
        ("not a plain file", old_docker(layer="layer.tar")),
        ("layer.tar' does not match", old_docker(layer=b"changed")),
        ("layer.tar' does not match", old_docker(layer=gzip.compress(LAYER)[:12])),
        ("json' does not match", old_docker() | {config_name: config() + b" "}),
        ("configuration lists 2", old_docker(layers=[LAYER, LAYER])),
        ("holds linux/arm64", old_docker(architecture="arm64")),
        ("holds linux/arm64", layout.listing(called(foreign, "app"))),
        ("does not match", whole | {layer: b"changed"}),
        ("lacks blobs/sha256", {name: each for name, each in whole.items() if name != layer}),
        ("not a SHA-256", layout.listing(image | {"digest": "sha256:../../index.json"})),
        ("not a container image", layout.listing(called(deep, "app"))),
    ]


@pytest.mark.parametrize(("cause", "archive"), bad_archives(), ids=lambda v: str(v)[:16])
def test_a_bad_archive_is_refused_with_its_cause(read, cause, archive):
    with pytest.raises(ImageError, match=cause):
        read(archive)


def test_a_changed_byte_is_refused_or_does_no_harm(read):
    good, dice = tar(old_docker()), random.Random(0)
    refused = 0
    for _ in range(200):
        changed = bytearray(good)
        changed[dice.randrange(3072)] = dice.randrange(256)
        try:
            assert [image.layers for image in read(bytes(changed)).values()] == [[LAYER]]
        except ImageError:
            refused += 1
    assert refused > 50


def test_unpacking_does_not_fill_the_disk(read, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=2**20))
    with pytest.raises(ImageError, match="TMPDIR"):
        read(gzip.compress(tar(old_docker())))


def test_a_large_layer_is_never_in_memory(tmp_path):
    layer, path = bytes(24 * 2**20), tmp_path / "saved"
    path.write_bytes(gzip.compress(tar(old_docker(layer=layer, layers=[layer])), 1))
    tracemalloc.start()
    try:
        with path.open("rb") as file, tar_files(file) as files:
            (image,) = saved_images(files)
            assert sum(map(len, image.blobs[1].chunks())) == len(layer)
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()
