"""Who may use a registry, and the loaded images."""

import socket
from datetime import timedelta

import httpx
import pytest

from marram.cloud.ecr import tokens
from marram.cloud.ecr.loaded import LOADED, loaded_images, remove_loaded
from marram.cloud.ecr.repositories import repositories_in
from marram.cloud.iam.accounts import new_account
from marram.cloud.iam.operator import create_operator
from marram.cloud.record import now
from marram.web.http import listen
from marram.web.registry.server import RegistryServer
from marram.wire.errors import AwsError
from tests.support.cloud import ACCOUNT, refused
from tests.support.iam import allow, deny, new_role, new_user, policy, trust
from tests.support.installation import until
from tests.support.registry import assert_refused, digest, index

APP = {"repositoryName": "app"}
API_NAME = "api.test.marram.internal"
LOG_IN = allow("ecr:GetAuthorizationToken")
PULL = ["ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"]
V1 = "/v2/app/manifests/v1"


@pytest.fixture
def stranger(cloud):
    keys = cloud.transact(lambda tx: create_operator(tx, new_account(tx, "other").id))
    return cloud.client("ecr", credentials=keys)


def test_a_token_is_needed_and_lasts_twelve_hours(registry, monkeypatch):
    for header in ("", "Basic !", "Bearer x", "Basic QVdTOng="):
        answer = registry.get("/v2/", headers={"authorization": header})
        assert_refused(answer, 401, "UNAUTHORIZED")
        assert answer.headers["www-authenticate"].startswith("Basic ")
    monkeypatch.setattr(tokens, "now", lambda: now() + timedelta(hours=11))
    assert registry.get("/v2/").status_code == 200
    monkeypatch.setattr(tokens, "now", lambda: now() + timedelta(hours=12))
    assert_refused(registry.get("/v2/"), 403, "DENIED", "token has expired")


def test_a_revoked_permission_or_key_bites_at_once(cloud, ecr, registry, log_in):
    iam = cloud.client("iam")
    ecr.create_repository(repositoryName="secret")
    registry.push("app", "v1", b"layer")
    registry.push("secret", "v1", b"secret")
    user = new_user(iam, LOG_IN, allow("ecr:*", "arn:aws:ecr:*:*:repository/app"), name="ci")
    theirs = log_in(cloud.client("ecr", credentials=user))
    assert theirs.get(V1).status_code == 200
    assert_refused(theirs.blob("secret", b"secret"), 403, "DENIED", "ecr:GetDownloadUrlForLayer")
    mount = {"mount": digest(b"secret"), "from": "secret"}
    assert theirs.post("/v2/app/blobs/uploads/", params=mount).status_code == 202
    location = theirs.begin("app")
    iam.put_user_policy(UserName="ci", PolicyName="own", PolicyDocument=policy(allow(PULL)))
    assert_refused(theirs.patch(location, content=b"x"), 403, "DENIED", "ecr:UploadLayerPart")
    assert_refused(theirs.put(V1), 403, "DENIED", "ecr:PutImage")
    assert_refused(theirs.delete(V1), 403, "DENIED", "ecr:BatchDeleteImage")
    assert theirs.get(V1).status_code == 200
    iam.update_access_key(UserName="ci", AccessKeyId=user["AccessKeyId"], Status="Inactive")
    assert_refused(theirs.get(V1), 401, "UNAUTHORIZED", "inactive")


def test_a_token_keeps_its_sessions_policy(cloud, registry, log_in):
    iam = cloud.client("iam")
    registry.push("app", "v1", b"layer")
    role = new_role(iam, "ci", trust(ACCOUNT))
    iam.put_role_policy(RoleName="ci", PolicyName="all", PolicyDocument=policy(allow()))
    session = cloud.client("sts").assume_role(
        RoleArn=role["Arn"], RoleSessionName="job", Policy=policy(LOG_IN, allow(PULL))
    )
    theirs = log_in(cloud.client("ecr", credentials=session["Credentials"]))
    assert theirs.get(V1).status_code == 200
    assert_refused(theirs.upload("app", b"x"), 403, "DENIED", "session policy")


def test_a_repositorys_policy_lets_another_account_in(cloud, ecr, registry, log_in, stranger):
    registry.push("app", "v1", b"layer")
    assert stranger.describe_repositories()["repositories"] == []
    theirs = log_in(stranger, registry.host)
    for name in ("app", "missing"):
        assert_refused(theirs.get(f"/v2/{name}/manifests/v1"), 403, "DENIED", "resource-based")
    assert_refused(theirs.get("/v2/_catalog"), 403, "DENIED")
    with refused("AccessDeniedException"):
        stranger.create_repository(registryId=ACCOUNT, repositoryName="mine")
    text = policy(trust(log_in(stranger).host[:12], Action=PULL, Sid="Let them pull"))
    ecr.set_repository_policy(**APP, policyText=text)
    assert ecr.get_repository_policy(**APP)["policyText"] == text
    assert theirs.blob("app", b"layer").content == b"layer"
    assert stranger.batch_get_image(**APP, registryId=ACCOUNT, imageIds=[{"imageTag": "v1"}])[
        "images"
    ]
    assert_refused(theirs.upload("app", b"x"), 403, "DENIED")
    ecr.delete_repository_policy(**APP)
    assert_refused(theirs.get(V1), 403, "DENIED")
    with refused("RepositoryPolicyNotFoundException"):
        ecr.get_repository_policy(**APP)


def test_within_an_account_either_policy_allows_and_either_denies(cloud, ecr, registry, log_in):
    registry.push("app", "v1", b"layer")
    user = new_user(cloud.client("iam"), LOG_IN)
    theirs = log_in(cloud.client("ecr", credentials=user))
    no_pushes = deny("ecr:PutImage", Principal="*")
    ecr.set_repository_policy(**APP, policyText=policy(trust(user["Arn"], Action=PULL), no_pushes))
    assert theirs.get(V1).status_code == registry.get(V1).status_code == 200
    assert_refused(registry.put(V1), 403, "DENIED", "explicit deny")
    with refused("InvalidParameterException", "Use force"):
        ecr.set_repository_policy(**APP, policyText=policy(deny(Principal="*")))
    with refused("InvalidParameterException", "Principal"):
        ecr.set_repository_policy(**APP, policyText=policy(allow()))


def test_only_the_operator_loads_images_and_the_mirror_only_serves_them(
    cloud, ecr, log_in, stranger, stored
):
    name = "example.test:5000/team/web"
    assert_refused(log_in(stranger, API_NAME).upload(name, b"x"), 403, "DENIED", "operator's")
    loader = log_in(ecr, API_NAME)
    child = loader.push(name, None, b"layer")
    loader.put_manifest(name, both := index(child, b"another platform"), "1").raise_for_status()
    assert [(i.name, i.digest, i.size) for i in cloud.read(loaded_images)] == [
        (f"{name}:1", digest(both), 5)
    ]
    assert len(ecr.describe_repositories()["repositories"]) == 1

    sock = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{sock.getsockname()[1]}/v2/team/web"
    listener = cloud.call(listen(sock, RegistryServer(cloud.database, cloud.blobs).mirror))
    with httpx.Client(base_url=url, params={"ns": "example.test:5000"}, trust_env=False) as node:
        assert node.get("/manifests/1").content == both
        assert node.get(f"/blobs/{digest(b'layer')}").content == b"layer"
        assert_refused(node.get("/manifests/1", params={"ns": "quay.io"}), 404, "NAME_UNKNOWN")
        assert_refused(node.delete("/manifests/1"), 405, "UNSUPPORTED")
        assert_refused(node.post("/blobs/uploads/"), 405, "UNSUPPORTED")
    cloud.read(lambda _: listener.close())

    with pytest.raises(AwsError, match="has been loaded"):
        cloud.transact(lambda tx: remove_loaded(tx, f"{name}:2"))
    cloud.transact(lambda tx: remove_loaded(tx, f"{name}:1"))
    assert cloud.read(loaded_images) == []
    until(lambda: stored() == [] and not cloud.read(lambda tx: repositories_in(tx, LOADED)))


def test_loading_a_name_again_frees_what_it_stood_for(cloud, ecr, log_in, stored):
    loader, name = log_in(ecr, API_NAME), "docker.io/library/app"

    def loaded():
        return {image.name.removeprefix(name): image.digest for image in cloud.read(loaded_images)}

    loader.put_manifest(name, index(loader.push(name, None, b"base", b"old")), "dev")
    new = loader.push(name, "dev", b"base", b"new")
    assert loaded() == {":dev": digest(new)}
    until(lambda: stored() == [b"base", b"new", b"{}"])

    # One image, saved with its index and without.
    for document, tag in ((index(new), "dev"), (new, "dev"), (index(new), "all")):
        loader.put_manifest(name, document, tag).raise_for_status()
        assert loader.get(f"/v2/{name}/manifests/{digest(new)}").content == new
    cloud.transact(lambda tx: remove_loaded(tx, f"{name}:dev"))
    assert loaded() == {":all": digest(index(new))}
    assert_refused(loader.put_manifest(name, index(b"gone"), "all"), 400, "MANIFEST_BLOB_UNKNOWN")
