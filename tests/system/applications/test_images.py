"""How images reach nodes, at a site with a proxy, an authority of its own, and a mirror."""

import gzip
import io
import json
import secrets
import ssl
import subprocess
import tarfile
from base64 import b64decode

import pytest

from marram.images.oci import archive
from marram.kube.objects import manifest
from marram.wire.eks_token import make_token
from marram.wire.sigv4 import Credentials
from tests.support import internet as outside
from tests.support import relays
from tests.support.archives import Layout, called, tar
from tests.support.clusters import Cluster, public_network, tool_pod
from tests.support.images import busybox_image, write_archive
from tests.support.installation import run, until
from tests.support.machines import Machine
from tests.system.conftest import installation

PULLING = "arn:aws:iam::aws:policy/AmazonEC2ContainerRegistryReadOnly"
EVERYWHERE = {"DestinationCidrBlock": "0.0.0.0/0"}
TIMED_OUT = "28"


class QuickCluster(Cluster):
    """Its kubectl is given a token, and so does not start the `aws` CLI for every call."""

    def kubectl(self, *arguments, **options):
        target = self.marram.home.connection()
        keys = Credentials(target.access_key_id, target.secret_access_key)
        token = make_token(keys, self.name, target.region)
        return super().kubectl(f"--token={token}", *arguments, **options)


@pytest.fixture(scope="module")
def proxy(internet):
    with relays.proxy(internet) as running:
        yield running


@pytest.fixture(scope="module")
def mirror(internet):
    with relays.mirror(internet) as running:
        yield running


@pytest.fixture(scope="module")
def site(internet, proxy, mirror):
    with installation() as made:
        made.home.root.mkdir()
        (made.home.root / "site.cer").write_bytes(ssl.PEM_cert_to_DER_cert(internet.ca_certificate))
        made.home.settings_file.write_text(
            f"proxy = '{proxy.url}'\nno_proxy = '{outside.ADDRESS}'\nextra_cas = 'site.cer'\n"
            f'[registry_mirrors]\n"quay.io" = "{mirror.url}/cache"\n'
        )
        made.marram("up")
        yield made


@pytest.fixture(scope="module")
def cluster(site):
    """Its one node has no route out, and a role that may not pull from ECR."""
    ec2 = site.client("ec2")
    network = public_network(ec2)
    ec2.delete_route(RouteTableId=network.route_table, **EVERYWHERE)
    made = QuickCluster(site, "images", network)
    site.client("iam").detach_role_policy(RoleName=made.node_role["RoleName"], PolicyArn=PULLING)
    until(lambda: made.describe()["status"] == "ACTIVE")
    made.eks.create_nodegroup(
        clusterName=made.name,
        nodegroupName="only",
        nodeRole=made.node_role["Arn"],
        subnets=network.subnets[:1],
        scalingConfig={"minSize": 1, "maxSize": 1, "desiredSize": 1},
    )
    site.aws("eks update-kubeconfig --name images --alias images")
    until(lambda: made.group("only")["status"] == "ACTIVE")
    until(lambda: made.kubectl("get", "serviceaccount", "default"))
    return made


@pytest.fixture
def route_out(site, cluster):
    ec2, network = site.client("ec2"), cluster.network
    ec2.create_route(RouteTableId=network.route_table, GatewayId=network.gateway, **EVERYWHERE)
    yield
    ec2.delete_route(RouteTableId=network.route_table, **EVERYWHERE)


def start(cluster, *images):
    """A pod with a container of each image."""
    name = f"pod-{secrets.token_hex(4)}"
    containers = [
        {"name": f"c{n}", "image": image, "imagePullPolicy": "Always"}
        for n, image in enumerate(images)
    ]
    spec = {"restartPolicy": "Never", "containers": containers}
    cluster.apply(manifest("v1", "Pod", name, spec=spec))
    return name


def outputs(cluster, *images):
    pod = start(cluster, *images)

    def has_run():
        status = cluster.get("pod", pod)["status"]
        assert status["phase"] == "Succeeded", json.dumps(status.get("containerStatuses"))
        return True

    until(has_run)
    return [cluster.kubectl("logs", pod, f"c{n}").strip() for n in range(len(images))]


def fails_to_pull(cluster, image, cause):
    pod = start(cluster, image)

    def says_why():
        events = cluster.get("events", f"--field-selector=involvedObject.name={pod}")["items"]
        assert cause in "\n".join(event["message"] for event in events)
        return True

    until(says_why)
    cluster.kubectl("delete", "pod", pod, "--wait=false")


def saying(word, name="unnamed:1"):
    return busybox_image(name, command=["echo", word])


def with_another_platform_absent(image):
    """As `docker save` writes an image that was pulled for one platform of several."""
    with tarfile.open(fileobj=io.BytesIO(archive([image]))) as saved:
        layout = Layout({member.name: saved.extractfile(member).read() for member in saved})
    (own,) = json.loads(layout["index.json"])["manifests"]
    amd64 = own | {"platform": {"os": "linux", "architecture": "amd64"}}
    return tar(layout.listing(called(layout.index(Layout().image("arm64"), amd64), image.name)))


@pytest.mark.usefixtures("route_out")
def test_other_names_go_to_their_registry_or_mirror(cluster, proxy, mirror, internet):
    internet.requests.clear()
    assert outputs(cluster, "httpd", "quay.io/team/tool") == [outside.GREETING] * 2
    assert "/v2/library/httpd/manifests/latest" in internet.requests
    assert "/cache/v2/team/tool/manifests/latest?ns=quay.io" in mirror.paths
    assert outside.REGISTRY in proxy.hosts
    assert outside.ADDRESS not in proxy.hosts
    fails_to_pull(cluster, "ghcr.io/not/loaded:1", "https://ghcr.io/v2/not/loaded/manifests/1")


@pytest.mark.usefixtures("route_out")
def test_user_data_has_the_proxy_and_the_authority_and_still_reaches_marram(site, cluster, proxy):
    script = (
        f"#!/bin/sh\ncurl -sSf https://{outside.SITE} >/tmp/site\n"
        "curl -sSf https://sts.us-east-1.amazonaws.com/marram/health && touch /tmp/aws\n"
        f"curl -sSf {site.home.connection().endpoint}/marram/health && touch /tmp/api\n"
    )
    machine = Machine(site, cluster.network, UserData=script)
    # The proxy calls from the host's side of the link.
    assert machine.sh("cat /tmp/site /tmp/aws /tmp/api") == outside.HOST_ADDRESS
    assert outside.SITE in proxy.hosts
    assert [host for host in proxy.hosts if host.endswith((".com", ".internal"))] == []
    machine.ec2.terminate_instances(InstanceIds=[machine.id])


def test_a_pod_cannot_read_the_proxys_password(cluster):
    address = "http://169.254.169.254/marram/v1/join/settings"
    ask = f"curl -s -w '%{{http_code}} ' {address}; curl -s -m1 -X POST {address}; echo $?"
    cluster.apply(tool_pod("curious", "sh", "-c", ask))
    assert until(lambda: cluster.get("pod", "curious")["status"]["phase"] == "Succeeded")
    assert cluster.kubectl("logs", "curious").split() == ["405", TIMED_OUT]


def test_loaded_images_run_under_their_own_names(site, cluster, tmp_path):
    images = saying("one", "docker.io/library/nginx:1.27"), saying("two", "ghcr.io/x/y:z")
    both = write_archive(tmp_path / "both.tar", *images)
    assert site.marram("image", "load", both).split() == [image.name for image in images]
    source, saved = write_archive(tmp_path / "3.tar", saying("three")), tmp_path / "saved.tar"
    run("skopeo", "--insecure-policy", "copy", f"oci-archive:{source}", f"docker-archive:{saved}")
    name = "quay.io/team/tool:3"
    subprocess.run(
        ["marram", "image", "load", "-", "--name", name],
        input=gzip.compress(saved.read_bytes(), 1),
        env=site.shell,
        check=True,
    )
    indexed = "registry.test:5000/indexed:4"
    saved.write_bytes(with_another_platform_absent(saying("four", indexed)))
    site.marram("image", "load", saved)

    digests = {i["name"]: i["digest"] for i in json.loads(site.marram("image", "list", "--json"))}
    by_digest = f"registry.test:5000/indexed@{digests[indexed]}"
    said = outputs(cluster, "nginx:1.27", "ghcr.io/x/y:z", name, by_digest)
    assert said == ["one", "two", "three", "four"]

    refusal = site.marram("image", "remove", "--yes", "ghcr.io/x/y:z", "absent", check=False)
    assert "docker.io/library/absent:latest" in refusal.stderr
    site.marram("image", "remove", "--yes", "ghcr.io/x/y:z")
    assert "ghcr.io" not in site.marram("image", "list")
    site.marram("image", "load", write_archive(source, saying("new")), "--name", "nginx:1.27")
    assert outputs(cluster, "nginx:1.27") == ["new"]


def test_a_node_with_no_route_out_pulls_from_ecr_once_its_role_may(site, cluster, tmp_path):
    ecr, iam, role = site.client("ecr"), site.client("iam"), cluster.node_role["RoleName"]
    own = ecr.create_repository(repositoryName="team/app")["repository"]["repositoryUri"] + ":1"
    token = ecr.get_authorization_token()["authorizationData"][0]["authorizationToken"]
    source = write_archive(tmp_path / "app.tar", saying("pushed"))
    push = ("skopeo", "--insecure-policy", "copy", f"--dest-creds={b64decode(token).decode()}")
    until(lambda: run(*push, f"oci-archive:{source}", f"docker://{own}", env=site.environment))
    on_aws = f"{own.partition('.')[0]}.dkr.ecr.us-east-1.amazonaws.com/team/app:1"

    fails_to_pull(cluster, own, "not authorized to perform: ecr:GetAuthorizationToken")
    login = {"Effect": "Allow", "Action": "ecr:GetAuthorizationToken", "Resource": "*"}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [login]})
    iam.put_role_policy(RoleName=role, PolicyName="login", PolicyDocument=policy)
    fails_to_pull(cluster, own, ": 403 ")
    iam.attach_role_policy(RoleName=role, PolicyArn=PULLING)
    assert outputs(cluster, own, on_aws) == ["pushed", "pushed"]
