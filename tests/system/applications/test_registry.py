"""The registry, through skopeo, Helm and OpenTofu, from a VPC, and under strain."""

import hashlib
import json
import os
import re
import shutil
import signal
import ssl
import tarfile
from pathlib import Path

import pytest

from marram.blobs.growing import RESERVED_BYTES
from marram.images.tools import helm_program
from tests.support.clusters import public_network
from tests.support.images import busybox_image, write_archive
from tests.support.installation import is_alive, run, until
from tests.support.machines import Machine
from tests.support.registry import Registry, assert_refused, digest
from tests.support.terraform import Tofu

MIB = 1024 * 1024
HERE = Path(__file__).parent


@pytest.fixture
def new_repository(marram):
    """Returns the URI of each."""
    ecr, names = marram.client("ecr"), []

    def make(name, **settings):
        names.append(name)
        return ecr.create_repository(repositoryName=name, **settings)["repository"]["repositoryUri"]

    yield make
    for name in names:
        ecr.delete_repository(repositoryName=name, force=True)


def log_in(marram):
    return Registry(marram.client("ecr"), ssl.create_default_context(cafile=marram.home.ca_bundle))


def test_skopeo_copies_inspects_and_deletes(marram, new_repository, tmp_path):
    web, copy = new_repository("web", imageTagMutability="IMMUTABLE"), new_repository("team/copy")
    environment = marram.environment | {"REGISTRY_AUTH_FILE": str(tmp_path / "auth.json")}

    def skopeo(*arguments, **options):
        return run("skopeo", *arguments, env=environment, **options)

    def archive(text):
        image = busybox_image("web:1", {"/index.html": text})
        return f"oci-archive:{write_archive(tmp_path / f'{text}.tar', image)}"

    assert "Not Authorized" in skopeo("inspect", f"docker://{web}:1", check=False).stderr
    password = marram.aws("ecr get-login-password")
    skopeo("login", "-u", "AWS", "--password-stdin", web.partition("/")[0], input=password)
    skopeo("copy", archive("first"), f"docker://{web}:1")
    again = skopeo("copy", archive("second"), f"docker://{web}:1", check=False)
    assert "the tag is immutable" in again.stderr
    inspected = json.loads(skopeo("inspect", f"docker://{web}:1"))
    (detail,) = marram.client("ecr").describe_images(repositoryName="web")["imageDetails"]
    assert (inspected["Digest"], inspected["RepoTags"]) == (detail["imageDigest"], ["1"])

    skopeo("copy", "--format", "v2s2", f"docker://{web}:1", f"docker://{copy}:1")
    skopeo("delete", f"docker://{web}:1")
    assert "not found" in skopeo("inspect", f"docker://{web}:1", check=False).stderr
    skopeo("copy", f"docker://{copy}:1", f"dir:{tmp_path}/back")
    (layer,) = json.loads((tmp_path / "back/manifest.json").read_text())["layers"]
    with tarfile.open(tmp_path / "back" / layer["digest"].removeprefix("sha256:")) as files:
        assert files.extractfile("index.html").read() == b"first"


def test_helm_pushes_and_pulls(marram, new_repository, tmp_path):
    host = new_repository("charts/greeter").partition("/")[0]

    def helm(*arguments, **options):
        environment = marram.environment | {"HOME": str(tmp_path)}
        program = helm_program(marram.site.cache)
        return run(program, *arguments, env=environment, cwd=tmp_path, **options)

    helm("package", HERE.parent / "charts/greeter", "--version", "1.2.3")
    password = marram.aws("ecr get-login-password")
    helm("registry", "login", "-u", "AWS", "--password-stdin", host, input=password)
    pushed = (package := tmp_path / "greeter-1.2.3.tgz").read_bytes()
    helm("push", package, f"oci://{host}/charts")
    package.unlink()
    helm("pull", f"oci://{host}/charts/greeter")
    assert package.read_bytes() == pushed
    images = marram.client("ecr").describe_images(repositoryName="charts/greeter")["imageDetails"]
    assert [i["artifactMediaType"] for i in images] == ["application/vnd.cncf.helm.config.v1+json"]


def test_a_vpc_with_no_way_out_reaches_the_registry_by_both_names(marram, ec2, new_repository):
    host = new_repository("inside").partition("/")[0]
    with log_in(marram) as registry:
        registry.upload("inside", b"a layer").raise_for_status()
        login = registry.headers["authorization"]
    network = public_network(ec2, "10.61")
    ec2.delete_route(RouteTableId=network.route_table, DestinationCidrBlock="0.0.0.0/0")
    machine = Machine(marram, network)
    try:
        for name in (host, re.sub(r"(us-east-1)\..*", r"\1.amazonaws.com", host)):
            url = f"https://{name}/v2/inside/blobs/{digest(b'a layer')}"
            assert machine.sh(f"curl -sSf -H 'Authorization: {login}' {url}") == "a layer"
        api = machine.sh("curl -sS https://api.ecr.us-east-1.amazonaws.com")
        assert "MissingAuthenticationToken" in api
    finally:
        ec2.terminate_instances(InstanceIds=[machine.id])
        machine.wait("terminated")


def test_large_layers_a_crash_and_a_full_disk(new_installation):
    marram = new_installation()
    marram.marram("up")
    marram.client("ecr").create_repository(repositoryName="big")
    with log_in(marram) as registry:
        _a_layer_streams_in_bounded_memory(marram, registry)
        _a_crash_loses_no_push_and_an_upload_resumes(marram, registry)
        _a_full_disk_is_refused_until_there_is_room(marram, registry)


def _a_layer_streams_in_bounded_memory(marram, registry):
    status = Path(f"/proc/{marram.status()['pid']}/status")

    def kib(name):
        return int(re.search(rf"{name}:\s*(\d+)", status.read_text())[1])

    before, block = kib("VmRSS"), os.urandom(MIB)
    sent, received = hashlib.sha256(), hashlib.sha256()

    def pieces():
        # As small as Go's, whose framing must not count toward any limit.
        for number in range(128 * 32):
            sent.update(piece := block[number : number + MIB // 32])
            yield piece

    registry.patch(location := registry.begin("big"), content=pieces()).raise_for_status()
    done = registry.put(location, params={"digest": f"sha256:{sent.hexdigest()}"})
    with registry.stream("GET", done.raise_for_status().headers["location"]) as download:
        # It answers others while this client takes nothing.
        assert marram.client("ecr").describe_repositories()["repositories"]
        for piece in download.iter_raw():
            received.update(piece)
    assert received.digest() == sent.digest()
    assert kib("VmHWM") - before < 64 * 1024


def _a_crash_loses_no_push_and_an_upload_resumes(marram, registry):
    document = registry.push("big", "v1", b"acknowledged")
    registry.patch(location := registry.begin("big"), content=b"before, ").raise_for_status()
    os.kill(pid := marram.status()["pid"], signal.SIGKILL)
    until(lambda: not is_alive(pid))
    marram.marram("up")
    assert registry.get("/v2/big/manifests/v1").content == document
    assert registry.blob("big", b"acknowledged").content == b"acknowledged"
    assert registry.get(location).headers["range"] == "0-7"
    done = registry.put(location, params={"digest": digest(b"before, after")}, content=b"after")
    assert registry.get(done.headers["location"]).content == b"before, after"


def _a_full_disk_is_refused_until_there_is_room(marram, registry):
    folder = marram.home.state / "blobs/registry"
    run("mount", "-t", "tmpfs", "-o", f"size={RESERVED_BYTES + 10 * MIB}", "small", folder)
    try:
        assert_refused(registry.upload("big", bytes(20 * MIB)), 403, "DENIED", "disk is full")
        until(lambda: not any(folder.iterdir()))
        assert registry.upload("big", bytes(8 * MIB)).status_code == 201
    finally:
        run("umount", "--lazy", folder)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_terraform_applies_changes_and_destroys_with_no_drift(marram, tmp_path):
    shutil.copy(HERE / "ecr_resources/main.tf", tmp_path)
    tofu, ecr = Tofu(marram, tmp_path), marram.client("ecr")
    before = ecr.describe_repositories()["repositories"]
    tofu("init")
    for step in ("-var=second=false", "-var=second=true"):
        tofu.apply(step)
        with log_in(marram) as registry:
            registry.push("terraform/web", "v1", b"layer")
        tofu("plan", "-detailed-exitcode", step)
    (web,) = ecr.describe_repositories(repositoryNames=["terraform/web"])["repositories"]
    assert web["imageTagMutability"] == "IMMUTABLE_WITH_EXCLUSION"
    tofu("destroy", "-auto-approve", "-var=second=true")
    assert ecr.describe_repositories()["repositories"] == before
