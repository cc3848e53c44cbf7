"""The OCI distribution API."""

import json
import os

import pytest

from marram.blobs import growing
from marram.cloud.ecr.records import Upload
from tests.support.installation import until
from tests.support.registry import (
    INDEX,
    MANIFEST,
    assert_refused,
    descriptor,
    digest,
    index,
    manifest,
)


def test_an_image_comes_back_as_it_was_pushed(registry):
    assert registry.get("/v2/").headers["docker-distribution-api-version"] == "registry/2.0"
    layer = os.urandom(3_000_000)
    document = registry.push("app", "v1", layer, b"")
    for reference in ("v1", digest(document)):
        got = registry.get(f"/v2/app/manifests/{reference}")
        assert (got.content, got.headers["content-type"]) == (document, MANIFEST)
        head = registry.head(f"/v2/app/manifests/{reference}").headers
        assert head["docker-content-digest"] == digest(document)
        assert head["content-length"] == str(len(document))
    assert registry.blob("app", layer).content == layer
    assert registry.blob("app", layer, "HEAD").headers["content-length"] == "3000000"
    assert registry.blob("app", b"").status_code == 200


def test_ranges(registry):
    registry.upload("app", content := b"0123456789")
    for asked, status, part, given in [
        ("bytes=2-4", 206, b"234", "bytes 2-4/10"),
        ("bytes=7-", 206, b"789", "bytes 7-9/10"),
        ("bytes=8-99", 206, b"89", "bytes 8-9/10"),
        ("bytes=-3", 206, b"789", "bytes 7-9/10"),
        ("bytes=10-", 416, b"", "bytes */10"),
        ("bytes=0-1,4-5", 200, content, None),
    ]:
        got = registry.blob("app", content, headers={"range": asked})
        assert (got.status_code, got.content) == (status, part)
        assert got.headers.get("content-range") == given


def test_chunks_must_come_in_order_and_an_upload_says_where_to_resume(registry):
    location = registry.begin("app")
    sent = registry.patch(location, content=b"abc", headers={"content-range": "0-2"})
    assert (sent.status_code, sent.headers["range"]) == (202, "0-2")
    for wrong, cause in (("5-6", "has 3 bytes"), ("3-9", "as long as"), ("x", "FIRST-LAST")):
        answer = registry.patch(location, content=b"fg", headers={"content-range": wrong})
        assert_refused(answer, 416, "BLOB_UPLOAD_INVALID", cause)
    registry.patch(location, content=iter([b"d", b"e"]))
    assert registry.get(location).headers["range"] == "0-4"
    done = registry.put(location, params={"digest": digest(b"abcdefg")}, content=b"fg")
    assert registry.get(done.headers["location"]).content == b"abcdefg"
    assert_refused(registry.patch(location, content=b"h"), 404, "BLOB_UPLOAD_UNKNOWN")


def test_an_upload_has_one_writer_and_keeps_what_a_broken_one_sent(registry):
    location, content = registry.begin("app"), os.urandom(growing.STEP_BYTES + 1000)

    def pieces():
        yield content[:-10]
        until(lambda: registry.get(location).headers["range"] != "0-0")
        rival = registry.put(location, params={"digest": digest(b"")})
        assert_refused(rival, 416, "BLOB_UPLOAD_INVALID", "still writing")
        raise LookupError

    with pytest.raises(LookupError):
        registry.patch(location, content=pieces())
    until(lambda: registry.patch(location, content=b"").is_success)
    rest = content[int(registry.get(location).headers["range"].removeprefix("0-")) + 1 :]
    assert registry.put(location, params={"digest": digest(content)}, content=rest).is_success


def test_an_upload_whose_repository_is_deleted_under_it_is_refused(ecr, registry, stored):
    def pieces():
        yield b"first, "
        until(lambda: stored() == [b""])
        ecr.delete_repository(repositoryName="app")
        until(lambda: stored() == [])
        yield b"last"

    query = {"digest": digest(b"first, last")}
    answer = registry.put(registry.begin("app"), params=query, content=pieces())
    assert_refused(answer, 404, "BLOB_UPLOAD_UNKNOWN")


def test_a_wrong_digest_and_a_cancelled_upload_leave_nothing(registry, stored):
    query = {"digest": digest(b"meant")}
    answer = registry.post("/v2/app/blobs/uploads/", params=query, content=b"sent")
    assert_refused(answer, 400, "DIGEST_INVALID", digest(b"sent"))
    for content in (b"meant", b"sent"):
        assert_refused(registry.blob("app", content), 404, "BLOB_UNKNOWN")
    registry.patch(location := registry.begin("app"), content=b"abc")
    assert registry.delete(location).status_code == 204
    until(lambda: stored() == [])


def test_a_full_disk_refuses_pushes_and_not_pulls(cloud, registry, stored, monkeypatch):
    registry.push("app", "v1", b"old")
    monkeypatch.setattr(growing, "RESERVED_BYTES", 2**60)
    assert_refused(registry.upload("app", bytes(9_000_000)), 403, "DENIED", "disk is full")
    assert registry.blob("app", b"old").content == b"old"
    assert cloud.read(lambda tx: tx.all(Upload)) == []
    until(lambda: stored() == [b"old", b"{}"])


def test_a_blob_is_only_in_the_repositories_that_it_was_put_in(ecr, registry):
    ecr.create_repository(repositoryName="team/blobs")
    document = registry.push("app", "v1", b"private")
    assert_refused(registry.blob("team/blobs", b"private"), 404, "BLOB_UNKNOWN")
    answer = registry.put_manifest("team/blobs", document, "v1")
    assert_refused(answer, 400, "MANIFEST_BLOB_UNKNOWN", digest(b"private"))
    elsewhere = registry.begin("app").replace("/app/", "/team/blobs/")
    assert_refused(registry.get(elsewhere), 404, "BLOB_UPLOAD_UNKNOWN")
    for source, status in (("missing", 202), ("team/blobs", 202), ("app", 201)):
        query = {"mount": digest(b"private"), "from": source}
        assert registry.post("/v2/team/blobs/blobs/uploads/", params=query).status_code == status
    assert registry.blob("team/blobs", b"private").content == b"private"


def test_bad_manifests_and_paths_are_refused_and_change_nothing(cloud, registry):
    good = registry.push("app", "v1", b"layer")
    before = cloud.records()
    for document, status, cause in [
        (b"{", 400, "truncated"),
        (b"\xff", 400, "UTF-8"),
        (b'{"schemaVersion": 1}', 400, "schemaVersion"),
        (b'{"x":' + b"[" * 100_000, 400, "invalid"),
        (manifest(mediaType="text/html"), 400, "text/html"),
        (manifest(config=None), 400, "must have a config"),
        (manifest(layers=[descriptor(b"layer") | {"size": 6}]), 400, "has 5 bytes"),
        (manifest(layers=[{"digest": "sha256:../x", "size": 1}]), 400, "layers[0].digest"),
        (good + b" " * 300_000, 413, "at most"),
    ]:
        assert_refused(
            registry.put_manifest("app", document, "v2"), status, "MANIFEST_INVALID", cause
        )
    as_index = registry.put("/v2/app/manifests/v2", content=good, headers={"content-type": INDEX})
    assert_refused(as_index, 400, "MANIFEST_INVALID", "was sent as")
    assert_refused(registry.put_manifest("app", good, "-x"), 400, "MANIFEST_INVALID", "'-x'")
    assert_refused(registry.put_manifest("app", good, digest(b"")), 400, "DIGEST_INVALID")
    assert_refused(registry.put_manifest("app", index(b"x")), 400, "MANIFEST_BLOB_UNKNOWN")
    assert_refused(registry.get("/v2/app/manifests/v2"), 404, "MANIFEST_UNKNOWN")
    assert_refused(registry.upload("other", b""), 404, "NAME_UNKNOWN", "'other' does not exist")
    assert_refused(registry.get("/v2/App%0a/tags/list"), 404, "UNSUPPORTED")
    assert_refused(registry.get("/v2/App/tags/list"), 400, "NAME_INVALID")
    assert_refused(registry.get("/v2/app/blobs/md5:00"), 400, "DIGEST_INVALID")
    assert_refused(registry.get("/v2/app/tags/list?n=-1"), 400, "UNSUPPORTED")
    assert_refused(registry.blob("app", b"layer", "DELETE"), 405, "UNSUPPORTED")
    assert cloud.records() == before


def test_dockers_types_and_a_manifest_that_does_not_say_its_own(registry):
    docker = "application/vnd.docker.distribution.manifest.v2+json"
    foreign = descriptor(b"elsewhere") | {"urls": ["https://example.test/layer"]}
    registry.push("app", "docker", mediaType=docker, layers=[foreign])
    assert registry.get("/v2/app/manifests/docker").headers["content-type"] == docker
    silent = json.dumps({"schemaVersion": 2, "config": descriptor(b"{}"), "layers": None})
    registry.put("/v2/app/manifests/chart", content=silent, headers={"content-type": MANIFEST})
    assert registry.get("/v2/app/manifests/chart").headers["content-type"] == MANIFEST


def test_an_index_keeps_its_images(registry):
    child = registry.push("app", None, b"amd64")
    registry.put_manifest("app", both := index(child), "v1").raise_for_status()
    assert registry.get("/v2/app/manifests/v1").headers["content-type"] == INDEX
    answer = registry.delete(f"/v2/app/manifests/{digest(child)}")
    assert_refused(answer, 409, "DENIED", digest(both))
    for document in (both, child):
        assert registry.delete(f"/v2/app/manifests/{digest(document)}").status_code == 202
    assert registry.get("/v2/app/tags/list").json() == {"name": "app", "tags": []}


def test_lists_come_in_pages(registry):
    for tag in "cab":
        registry.push("app", tag)
    first = registry.get("/v2/app/tags/list?n=2")
    second = registry.get(first.links["next"]["url"])
    assert (first.json()["tags"], second.json()["tags"], second.links) == (["a", "b"], ["c"], {})
    assert registry.get("/v2/_catalog").json() == {"repositories": ["app"]}


def test_referrers_are_listed_and_go_with_their_subject(registry):
    image = registry.push("app", "v1", b"layer")
    subject, path = descriptor(image, MANIFEST), f"/v2/app/referrers/{digest(image)}"
    signature = registry.push("app", None, subject=subject, artifactType="a/sig")
    about = {"artifactType": "a/sbom", "annotations": {"by": "ci"}}
    sbom = registry.push("app", "sbom", subject=subject, **about)
    assert registry.put_manifest("app", signature).headers["oci-subject"] == digest(image)
    assert len(registry.get(path).json()["manifests"]) == 2
    only = registry.get(path, params={"artifactType": "a/sbom"})
    assert only.json()["manifests"] == [descriptor(sbom, MANIFEST) | about]
    assert only.headers["oci-filters-applied"] == "artifactType"
    registry.delete("/v2/app/manifests/v1")
    assert [each["digest"] for each in registry.get(path).json()["manifests"]] == [digest(sbom)]
