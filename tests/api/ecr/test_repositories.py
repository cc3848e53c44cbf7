"""Repositories, images and layers through ECR's own API."""

import os
from urllib.parse import urlsplit

from marram.cloud.ecr import names
from tests.support.cloud import ACCOUNT, refused
from tests.support.iam import tags
from tests.support.registry import MANIFEST, assert_refused, digest, index, manifest

APP = {"repositoryName": "app"}


def test_a_repository_reads_back_and_belongs_to_its_region(cloud, ecr):
    far = cloud.client("ecr", "eu-west-1")
    assert far.describe_repositories()["repositories"] == []
    settings = {
        "imageTagMutability": "IMMUTABLE",
        "imageScanningConfiguration": {"scanOnPush": True},
        "encryptionConfiguration": {"encryptionType": "AES256"},
    }
    made = far.create_repository(**APP, **settings, tags=tags(team="a", old="b"))["repository"]
    host, arn = f"{ACCOUNT}.dkr.ecr.eu-west-1.test.marram.internal", made["repositoryArn"]
    assert made.items() >= (settings | {"repositoryUri": f"{host}/app"}).items()
    assert arn == f"arn:aws:ecr:eu-west-1:{ACCOUNT}:repository/app"
    assert far.describe_repositories(repositoryNames=["app"])["repositories"] == [made]
    assert host in cloud.read(names.registry_names)
    far.tag_resource(resourceArn=arn, tags=tags(team="c"))
    far.untag_resource(resourceArn=arn, tagKeys=["old"])
    assert far.list_tags_for_resource(resourceArn=arn)["tags"] == tags(team="c")
    with refused("InvalidParameterException", "us-east-1"):
        ecr.list_tags_for_resource(resourceArn=arn)
    with refused("RepositoryAlreadyExistsException", "'app'"):
        ecr.create_repository(**APP)
    with refused("ValidationException", "does not encrypt"):
        ecr.create_repository(
            repositoryName="kms", encryptionConfiguration={"encryptionType": "KMS"}
        )


def test_an_account_adds_only_so_many_names_to_the_hosts_file(cloud, monkeypatch):
    monkeypatch.setattr(names, "MAX_REGIONS", 1)
    for region in ("eu-west-1", "eu-west-1", "us-east-1"):
        cloud.client("ecr", region).get_authorization_token()
    with refused("LimitExceededException", "eu-west-2"):
        cloud.client("ecr", "eu-west-2").create_repository(**APP)
    assert len(cloud.read(names.registry_names)) == 2


def test_only_force_deletes_images_and_a_new_repository_inherits_nothing(ecr, registry):
    registry.push("app", "v1", b"layer")
    with refused("RepositoryNotEmptyException", "still contains images"):
        ecr.delete_repository(**APP)
    ecr.delete_repository(**APP, force=True)
    with refused("RepositoryNotFoundException", "'app'"):
        ecr.describe_repositories(repositoryNames=["app"])
    ecr.create_repository(**APP)
    assert ecr.list_images(**APP)["imageIds"] == []
    assert registry.blob("app", b"layer").status_code == 404


def test_immutable_tags_and_their_exclusions(ecr, registry):
    old, new = registry.push("app", "v1", b"old"), registry.push("app", None, b"new")
    registry.push("app", "latest", b"old")
    ecr.put_image_tag_mutability(**APP, imageTagMutability="IMMUTABLE")
    assert_refused(registry.put_manifest("app", new, "v1"), 400, "TAG_INVALID", "is immutable")
    with refused("ImageTagAlreadyExistsException", "'v1'"):
        ecr.put_image(**APP, imageManifest=new.decode(), imageTag="v1")
    assert registry.put_manifest("app", old, "v1").status_code == 201
    with refused("InvalidParameterException", "needs imageTagMutabilityExclusionFilters"):
        ecr.put_image_tag_mutability(**APP, imageTagMutability="MUTABLE_WITH_EXCLUSION")
    for rule, statuses in (("IMMUTABLE", [400, 201]), ("MUTABLE", [201, 400])):
        ecr.put_image_tag_mutability(
            **APP,
            imageTagMutability=f"{rule}_WITH_EXCLUSION",
            imageTagMutabilityExclusionFilters=[{"filterType": "WILDCARD", "filter": "lat*"}],
        )
        other = registry.push("app", None, rule.encode())
        answers = [registry.put_manifest("app", other, tag) for tag in ("v1", "latest")]
        assert [answer.status_code for answer in answers] == statuses


def test_images_are_listed_described_and_retagged(ecr, registry):
    old, new = registry.push("app", "v1", b"old"), registry.push("app", "v1", b"newer")
    (got,) = ecr.batch_get_image(**APP, imageIds=[{"imageTag": "v1"}])["images"]
    ecr.put_image(**APP, imageManifest=got["imageManifest"], imageTag="v2")
    with refused("ImageAlreadyExistsException", "v2"):
        ecr.put_image(**APP, imageManifest=got["imageManifest"], imageTag="v2")
    pages = ecr.get_paginator("list_images").paginate(**APP, PaginationConfig={"PageSize": 1})
    listed = {(id["imageDigest"], id.get("imageTag")) for id in pages.search("imageIds")}
    assert listed == {(digest(old), None), (digest(new), "v1"), (digest(new), "v2")}
    registry.get("/v2/app/manifests/v2")
    ecr.put_image_scanning_configuration(**APP, imageScanningConfiguration={"scanOnPush": True})
    (detail,) = ecr.describe_images(**APP, filter={"tagStatus": "TAGGED"})["imageDetails"]
    assert (detail["imageTags"], detail["imageSizeInBytes"]) == (["v1", "v2"], 5)
    assert detail["imageManifestMediaType"] == MANIFEST
    assert detail["lastRecordedPullTime"] >= detail["imagePushedAt"]
    assert detail["imageScanStatus"]["status"] == "FAILED"
    with refused("ImageNotFoundException", "'v3'"):
        ecr.describe_images(**APP, imageIds=[{"imageTag": "v3"}])


def test_an_image_goes_with_its_last_tag_and_a_batch_reports_each_failure(ecr, registry):
    image, child = registry.push("app", "a", b"one"), registry.push("app", None, b"two")
    registry.put_manifest("app", image, "b")
    registry.put_manifest("app", index(child), "all")
    failing = {
        "MissingDigestAndTag": {},
        "InvalidImageDigest": {"imageDigest": "x"},
        "InvalidImageTag": {"imageTag": "a:b"},
        "ImageNotFound": {"imageTag": "c"},
        "ImageTagDoesNotMatchDigest": {"imageTag": "b", "imageDigest": digest(child)},
        "ImageReferencedByManifestList": {"imageDigest": digest(child)},
    }
    answer = ecr.batch_delete_image(**APP, imageIds=[*failing.values(), {"imageTag": "a"}])
    assert {each["failureCode"]: each["imageId"] for each in answer["failures"]} == failing
    assert answer["imageIds"] == [{"imageDigest": digest(image), "imageTag": "a"}]
    assert registry.head(f"/v2/app/manifests/{digest(image)}").status_code == 200
    ecr.batch_delete_image(**APP, imageIds=[{"imageTag": "b"}])
    assert registry.head(f"/v2/app/manifests/{digest(image)}").status_code == 404


def test_layers_by_the_api(ecr, registry):
    layer = os.urandom(2_000_000)

    def send(upload, first, part):
        span = {"partFirstByte": first, "partLastByte": first + len(part) - 1}
        ecr.upload_layer_part(**upload, **span, layerPartBlob=part)

    def begin():
        return APP | {"uploadId": ecr.initiate_layer_upload(**APP)["uploadId"]}

    upload = begin()
    with refused("EmptyUploadException"):
        ecr.complete_layer_upload(**upload, layerDigests=[digest(layer)])
    send(upload, 0, layer[:10])
    with refused("InvalidLayerPartException", "has 10 bytes"):
        send(upload, 11, b"x")
    send(upload, 10, layer[10:])
    ecr.complete_layer_upload(**upload, layerDigests=[digest(layer)])
    send(wrong := begin(), 0, b"x")
    with refused("InvalidLayerException", digest(b"x")):
        ecr.complete_layer_upload(**wrong, layerDigests=[digest(b"{}")])
    with refused("LayersNotFoundException", digest(b"{}")):
        ecr.put_image(**APP, imageManifest=manifest(layer).decode())
    asked = [digest(layer), digest(b"{}"), "x"]
    answer = ecr.batch_check_layer_availability(**APP, layerDigests=asked)
    assert [each["layerAvailability"] for each in answer["layers"]] == ["AVAILABLE", "UNAVAILABLE"]
    assert answer["failures"][0]["failureCode"] == "InvalidLayerDigest"

    registry.upload("app", b"other")
    del registry.headers["authorization"]
    url = urlsplit(ecr.get_download_url_for_layer(**APP, layerDigest=digest(layer))["downloadUrl"])
    assert url.hostname == registry.host
    assert registry.get(f"{url.path}?{url.query}").content == layer
    assert registry.get(f"/v2/app/blobs/{digest(b'other')}?{url.query}").status_code == 401
