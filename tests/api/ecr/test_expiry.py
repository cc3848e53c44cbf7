"""Lifecycle policies, and the collection of what nothing needs."""

import json
import os
import time
from datetime import timedelta

import pytest

from marram.cloud.ecr.lifecycle import read_lifecycle_policy
from marram.cloud.ecr.records import PUSH_TIME, Blob, Image, Layer, Upload
from marram.cloud.ecr.uploads import IDLE_TIME
from marram.wire.errors import AwsError
from tests.support.cloud import refused
from tests.support.installation import until
from tests.support.registry import MANIFEST, assert_refused, descriptor, digest, index, manifest

APP = {"repositoryName": "app"}
OLD = {"countType": "sinceImagePushed", "countUnit": "days", "countNumber": 7}


def rule(priority, status, **selection):
    keep_one = {"tagStatus": status, "countType": "imageCountMoreThan", "countNumber": 1}
    action = {"type": "expire"}
    return {"rulePriority": priority, "selection": keep_one | selection, "action": action}


def rules(*given):
    return json.dumps({"rules": given})


def digests(ecr):
    return {id["imageDigest"] for id in ecr.list_images(**APP)["imageIds"]}


def test_a_preview_says_what_the_policy_then_expires(ecr, registry):
    names = ["prod-1", "dev-1", "prod-2", "prod-3", "dev-2", "dev-3"]
    pushed = {tag: digest(registry.push("app", tag, annotations={"n": tag})) for tag in names}
    text = rules(rule(9, "any"), rule(1, "tagged", tagPatternList=["prod*"], countNumber=2))
    with refused("LifecyclePolicyPreviewNotFoundException"):
        ecr.get_lifecycle_policy_preview(**APP)
    ecr.start_lifecycle_policy_preview(**APP, lifecyclePolicyText=text)
    results = ecr.get_lifecycle_policy_preview(**APP)["previewResults"]
    expiring = {result["imageTags"][0]: result["appliedRulePriority"] for result in results}
    assert expiring == {"prod-1": 1, "dev-1": 9, "dev-2": 9}
    assert digests(ecr) == set(pushed.values())
    ecr.put_lifecycle_policy(**APP, lifecyclePolicyText=text)
    until(lambda: digests(ecr) == {pushed[tag] for tag in names if tag not in expiring})
    assert ecr.delete_lifecycle_policy(**APP)["lifecyclePolicyText"] == text
    with refused("LifecyclePolicyNotFoundException"):
        ecr.get_lifecycle_policy(**APP)


def test_age_and_all_of_several_prefixes(ecr, registry, age):
    only_one = registry.push("app", "a-1", b"1")
    registry.put_manifest("app", registry.push("app", "a-2", b"2"), "b-2")
    age(Image, "created", timedelta(days=7))
    registry.put_manifest("app", young := registry.push("app", "a-3", b"3"), "b-3")
    text = rules(rule(1, "tagged", tagPrefixList=["a-", "b-"], **OLD))
    ecr.put_lifecycle_policy(**APP, lifecyclePolicyText=text)
    until(lambda: digests(ecr) == {digest(only_one), digest(young)})


def test_an_unfinished_push_an_index_and_a_subject_protect_images(ecr, registry, age):
    old = registry.push("app", "v1", b"old")
    parts = [registry.push("app", None, platform) for platform in (b"amd64", b"arm64")]
    ecr.put_lifecycle_policy(**APP, lifecyclePolicyText=rules(rule(1, "any")))
    until(lambda: ecr.get_lifecycle_policy(**APP)["lastEvaluatedAt"].year > 1970)
    assert digests(ecr) == set(map(digest, [old, *parts]))
    registry.put_manifest("app", both := index(*parts), "v2").raise_for_status()
    signature = registry.push("app", "sig", subject=descriptor(both, MANIFEST))
    age(Image, "kept_until", PUSH_TIME)
    until(lambda: digests(ecr) == set(map(digest, [both, *parts, signature])))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[", "object"),
        (rules(), "length"),
        (rules(rule(1, "tagged")), "tagPrefixList or tagPatternList"),
        (rules(rule(1, "untagged", tagPrefixList=["a"])), "else neither"),
        (rules(rule(1, "any"), rule(2, "untagged")), "highest rulePriority"),
        (rules(rule(1, "untagged"), rule(1, "any")), "not the only one"),
        (rules(rule(1, "untagged"), rule(2, "untagged")), "the same images"),
        (rules(rule(1, "any", countNumber=0)), "countNumber"),
        (rules(rule(1, "any", countUnit="days")), "countUnit"),
        (rules(rule(1, "any", countType="sinceImagePulled")), "sinceImagePulled"),
        (rules(rule(1, "any", colour="red")), "colour"),
        (rules(rule(1, "tagged", tagPatternList=["*a*b*c*d*"])), "wildcards"),
        (rules(*(rule(n, "tagged", tagPatternList=[f"{n}*"] * 60) for n in (1, 2))), "120 tag"),
        (rules(rule(1, "any") | {"action": {"type": "transition"}}), "no archive"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_policy_is_refused(text, cause):
    with pytest.raises(AwsError, match=cause):
        read_lifecycle_policy(text)


def test_a_file_is_shared_and_goes_with_its_last_user(ecr, registry, stored, age):
    ecr.create_repository(repositoryName="other")
    registry.push("app", "v1", b"shared", b"own")
    registry.push("other", "v1", b"shared")
    age(Layer, "kept_until", PUSH_TIME)
    until(lambda: stored() == [b"own", b"shared", b"{}"])
    registry.delete("/v2/app/manifests/v1")
    until(lambda: stored() == [b"shared", b"{}"])
    assert registry.blob("other", b"shared").content == b"shared"
    registry.patch(registry.begin("other"), content=b"half")
    ecr.delete_repository(repositoryName="other", force=True)
    until(lambda: stored() == [])


def test_a_layer_that_a_push_was_told_of_outlasts_its_image(registry, stored, age):
    registry.push("app", "v1", b"base", b"old")
    age(Layer, "kept_until", PUSH_TIME)
    for content in (b"base", b"{}"):
        assert registry.blob("app", content, "HEAD").status_code == 200
    registry.delete("/v2/app/manifests/v1")
    until(lambda: stored() == [b"base", b"{}"])
    assert registry.put_manifest("app", manifest(b"base"), "v2").status_code == 201


def test_only_an_idle_upload_expires(cloud, registry, stored, age):
    busy, idle = registry.begin("app"), registry.begin("app")
    registry.patch(busy, content=b"busy")
    id = registry.patch(idle, content=b"idle").headers["docker-upload-uuid"]
    os.utime(cloud.blobs.path(Blob.file_of(id)), (0, time.time() - IDLE_TIME.total_seconds()))
    age(Upload, "created", IDLE_TIME)
    until(lambda: stored() == [b"busy"])
    assert_refused(registry.get(idle), 404, "BLOB_UPLOAD_UNKNOWN")


def test_a_file_whose_removal_a_crash_cut_short_is_not_used_again(cloud, log_in, request, stored):
    ecr = cloud.client("ecr")
    ecr.create_repository(repositoryName="before")
    cloud.transact(lambda tx: tx.put(Blob(id="gone", digest=digest(b"x"), discarded=True)))
    registry = log_in(ecr)
    registry.upload("before", b"x")
    request.getfixturevalue("ecr")
    until(lambda: cloud.read(lambda tx: tx.get(Blob, "gone")) is None)
    assert registry.blob("before", b"x").content == b"x"
