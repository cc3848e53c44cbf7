"""`marram addon fetch`, from a chart repository on loopback, and moves to and from what it adds."""

import base64
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from marram.images.cache import Cache
from marram.images.tools import helm_program
from marram.kube.objects import manifest
from tests.support.addons import Addons
from tests.support.clusters import Cluster, public_network
from tests.support.installation import CACHE, run, until

CHARTS = Path(__file__).parents[1] / "charts"
NAME = "aws-load-balancer-controller"
SYSTEM = "--namespace=kube-system"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder, helm = tmp_path_factory.mktemp("repository"), helm_program(Cache(CACHE))
    run(helm, "package", CHARTS / "stand-in", cwd=folder, env={})
    run(helm, "repo", "index", ".", cwd=folder, env={})
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def empty(marram, ec2):
    """With no node, an add-on is ACTIVE once it is applied."""
    network = public_network(ec2, "10.78")
    made = Cluster(marram, "fetched", network, "--no-bootstrap-self-managed-addons")
    yield made.wait()
    made.delete()
    for subnet in network.subnets:
        ec2.delete_subnet(SubnetId=subnet)
    ec2.detach_internet_gateway(InternetGatewayId=network.gateway, VpcId=network.vpc)
    ec2.delete_internet_gateway(InternetGatewayId=network.gateway)
    ec2.delete_vpc(VpcId=network.vpc)


@pytest.fixture
def fetch(marram):
    yield partial(marram.marram, "addon", "fetch")
    marram.marram("addon", "unregister", NAME, "v2.11.0", check=False)


def versions(marram):
    """Whether each is the default."""
    (offer,) = marram.client("eks").describe_addon_versions(addonName=NAME)["addons"]
    return {
        each["addonVersion"]: each["compatibilities"][0]["defaultVersion"]
        for each in offer["addonVersions"]
    }


def test_a_fetched_chart_is_another_version_and_not_the_default(marram, repository, fetch):
    before = versions(marram)
    assert f"{NAME} v2.11.0" in fetch(NAME, "--from", repository)
    assert versions(marram) == before | {"v2.11.0": False}


@pytest.mark.slow
def test_a_fetch_that_cannot_work_says_why_and_adds_nothing(marram, repository, fetch):
    before = versions(marram)
    for arguments, cause in [
        (["coredns"], "marram addon register"),
        ([NAME, "--from", f"{repository}/nowhere"], "404"),
        ([NAME, "--from", repository, "--chart-version", "9.9.9"], "9.9.9"),
        ([NAME, "--from", f"{repository}/a.tgz", "--chart-version", "1.0.0"], "is one chart"),
        ([NAME, "--from", str(CHARTS / "greeter")], f"'greeter' is not that of {NAME}"),
        ([NAME, "--from", "missing.tgz"], "missing.tgz"),
    ]:
        result = fetch(*arguments, check=False)
        assert result.returncode == 1
        assert cause in result.stderr
        assert "Traceback" not in result.stderr
    assert versions(marram) == before


@pytest.mark.slow
def test_an_addon_moves_to_the_fetched_chart_and_back_with_its_custom_resources(
    repository, fetch, empty
):
    addons, role = Addons(empty.eks, empty.name, until), empty.node_role["Arn"]

    def move(**request):
        update = addons.change(NAME, serviceAccountRoleArn=role, **request)
        assert (update["status"], update["errors"]) == ("Successful", [])

    def held():
        secret = empty.get("secret", "stand-in", SYSTEM)["data"]
        return secret, empty.get("deployment", NAME, SYSTEM)["spec"]

    def blocked():
        create = ("create", "clusterrole", "x", "--verb=get", "--resource=pods", "--dry-run=server")
        return "failed calling webhook" in empty.kubectl(*create, check=False).stderr

    fetch(NAME, "--from", repository)
    built_in = addons.add(NAME)["addonVersion"]
    arn = "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/web/0123456789abcdef"
    spec = {"targetGroupARN": arn, "serviceRef": {"name": "web", "port": 80}}
    empty.apply(manifest("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", "mine", spec=spec))
    binding = empty.get("targetgroupbinding", "mine")

    gates = {"controllerConfig": {"featureGates": {"Own": True}}, "enableWaf": True}
    move(addonVersion="v2.11.0", configurationValues=json.dumps(gates))
    secret, deployment = held()
    values = json.loads(base64.b64decode(secret["values"]))
    assert {"key": "nvidia.com/gpu", "operator": "Exists"} in values.pop("tolerations")
    assert values == {
        "clusterName": "fetched",
        "region": "us-east-1",
        "vpcId": empty.network.vpc,
        "enableShield": False,
        "enableWaf": True,
        "enableWafv2": False,
        "controllerConfig": {"featureGates": {"ALBSingleSubnet": True, "Own": True}},
    }
    (container,) = deployment["template"]["spec"]["containers"]
    assert "AWS_CA_BUNDLE" in [each["name"] for each in container["env"]]
    assert role in empty.get("serviceaccount", NAME, SYSTEM)["metadata"]["annotations"].values()
    fetch(NAME, "--from", f"{repository}/{NAME}-1.11.0.tgz?signed=1")
    move()
    assert held() == (secret, deployment)

    until(blocked)
    move(addonVersion=built_in, configurationValues="{}")
    assert empty.get("deployment", NAME, SYSTEM)["spec"]["selector"] != deployment["selector"]
    assert "stand-in" not in empty.kubectl("get", "secrets,validatingwebhookconfigurations", SYSTEM)
    assert empty.get("targetgroupbinding", "mine") == binding
