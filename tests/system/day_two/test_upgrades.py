"""Real control planes and nodes, from 1.32 to 1.34 and back."""

import json
from functools import partial

import pytest

from marram.cloud.eks.kubernetes_apis import DEPRECATIONS, NEW_COLLECTIONS, RETIRING_TAG
from marram.images.recipes import KUBERNETES
from marram.kube.objects import group_path, manifest
from tests.support import workloads
from tests.support.addons import Addons
from tests.support.cloud import refused
from tests.support.clusters import Cluster, public_network, service_role
from tests.support.ingress import install_controller
from tests.support.installation import CACHE, until
from tests.support.terraform import Tofu
from tests.support.traffic import fetch, steady_load
from tests.support.upgrades import Upgrades, containers

BACK = "ROLLBACK_READINESS"
REVIEWS = "/apis/authentication.k8s.io/v1beta1/selfsubjectreviews"
POLICIES = "/apis/admissionregistration.k8s.io/v1beta1/validatingadmissionpolicies"
patiently = partial(until, seconds=400)


def linked_cache(folder):
    """The shared cache's layers, by links that a test may point elsewhere."""
    folder.mkdir()
    for layer in CACHE.glob("[!.]*"):
        (folder / layer.name).symlink_to(layer)
    return folder


def point(link, target):
    link.unlink()
    link.symlink_to(target)


def layer_that_does_not_come_up(folder):
    program = folder / "root/usr/local/bin/kube-apiserver"
    program.parent.mkdir(parents=True)
    program.write_text("#!/bin/sh\necho unknown flag: --allow-privileged; exit 1\n")
    for path in (program, *program.parents[:5]):
        path.chmod(0o755)
    return folder


def serve_a_site(cluster):
    """Two pods behind an ALB, with readiness gates and a disruption budget. Returns its name."""
    gated = {"elbv2.k8s.aws/pod-readiness-gate-inject": "enabled"}
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    deployment, service = workloads.site("web", "shop", "hello", replicas=2, linger=8)
    del deployment["spec"]["template"]["spec"]["tolerations"]
    cluster.apply(
        manifest("v1", "Namespace", "shop", labels=gated),
        manifest("policy/v1", "PodDisruptionBudget", "web", "shop", spec=budget),
        service,
        workloads.ingress("web", "shop"),
    )
    host = until(lambda: workloads.hostname_of(cluster, "ingress", "web", "shop"))
    cluster.apply(deployment)
    cluster.kubectl("rollout", "status", "deployment/web", "--namespace=shop", "--timeout=200s")
    until(lambda: fetch(host) == "hello")
    return host


def served(cluster):
    """Of the collections that Marram takes to come or go, those that discovery lists."""
    going = [f"{group_path(each.api_version)}/{each.resource}" for each in DEPRECATIONS]
    found = set()
    for path in {each.rpartition("/")[0] for each in sum(NEW_COLLECTIONS.values(), tuple(going))}:
        if (answer := cluster.kubectl("get", f"--raw={path}", check=False)).returncode == 0:
            found |= {f"{path}/{each['name']}" for each in json.loads(answer.stdout)["resources"]}
    return found


def versions(cluster):
    server = json.loads(cluster.kubectl("get", "--raw=/version"))["gitVersion"]
    nodes = {node["status"]["nodeInfo"]["kubeletVersion"][:5] for node in cluster.nodes()}
    return cluster.describe()["version"], server[:5], *nodes


def calls(insight):
    (api,) = insight["categorySpecificSummary"]["deprecationDetails"]
    (client,) = api["clientStats"]
    assert client["userAgent"].startswith("kubectl/")
    return insight["insightStatus"]["status"], api["usage"], client["numberOfRequestsLast30Days"]


@pytest.mark.timeout(1200)
def test_from_1_32_to_1_34_under_load_loses_no_request(new_installation, tmp_path):
    cache = linked_cache(tmp_path / "cache")
    marram = new_installation(cache)
    marram.marram("up")
    network = public_network(marram.client("ec2"))
    options = ("--kubernetes-version=1.32", f"--tags={RETIRING_TAG}=true")
    cluster = Cluster(marram, "aging", network, *options).wait()
    upgrades = Upgrades(cluster.eks, cluster.name, patiently)
    addons = Addons(cluster.eks, cluster.name, until)
    cluster.add_group("workers", 2)
    addons.add("kube-proxy")
    install_controller(cluster)
    host = serve_a_site(cluster)
    at_1_32, running = served(cluster), until(lambda: containers(cluster))

    with steady_load(host) as (bodies, failures):
        with refused("InvalidParameterException", "cannot skip 1.33"):
            upgrades.begin("1.34")

        # A request to an API that 1.33 removes holds the upgrade up.
        review = {"apiVersion": "authentication.k8s.io/v1beta1", "kind": "SelfSubjectReview"}
        cluster.kubectl("create", f"--raw={REVIEWS}", "--filename=-", input=json.dumps(review))
        for _ in range(2):
            cluster.kubectl("get", f"--raw={POLICIES}")
        upgrades.refresh()
        removed_in = "Deprecated APIs removed in Kubernetes v{}".format
        assert calls(upgrades.insight(removed_in("1.33"))) == ("ERROR", REVIEWS, 1)
        assert calls(upgrades.insight(removed_in("1.34"))) == ("WARNING", POLICIES, 2)
        with refused("InvalidRequestException", REVIEWS):
            upgrades.begin("1.33")

        layer = KUBERNETES["1.33"].folder_name
        point(cache / layer, layer_that_does_not_come_up(tmp_path / "broken"))
        failed = upgrades.ended(upgrades.begin("1.33", force=True))
        (error,) = failed["errors"]
        assert error["errorMessage"].endswith("flag: --allow-privileged\nIt is back at 1.32.")
        assert versions(cluster) == ("1.32", "v1.32", "v1.32")
        point(cache / layer, CACHE / layer)

        upgrades.move("1.33", force=True)
        assert versions(cluster) == ("1.33", "v1.33", "v1.32")
        assert until(lambda: containers(cluster)) == running
        at_1_33 = served(cluster)
        assert at_1_32 - at_1_33 == {REVIEWS}
        assert set(NEW_COLLECTIONS["1.33"]) <= at_1_33 - at_1_32
        with refused("InvalidRequestException", "Node group workers is at 1.32"):
            upgrades.begin("1.34")
        upgrades.move_nodes("workers")
        assert upgrades.status_of("kube-proxy version skew") == "WARNING"
        assert addons.change("kube-proxy", addonVersion="v1.33.4-marram.1")["errors"] == []

        cluster.kubectl("get", "endpoints")
        upgrades.refresh()
        undated = upgrades.insight("Deprecated APIs with no date for removal")
        assert calls(undated) == ("PASSING", "/api/v1/endpoints", 1)
        assert calls(upgrades.insight(removed_in("1.34"))) == ("ERROR", POLICIES, 2)
        upgrades.move("1.34", force=True)
        at_1_34 = served(cluster)
        assert POLICIES in at_1_33 - at_1_34
        assert set(NEW_COLLECTIONS["1.34"]) <= at_1_34 - at_1_33

        # A rollback keeps what was written since the upgrade.
        cluster.apply(
            manifest("resource.k8s.io/v1", "DeviceClass", "gpus", spec={}),
            manifest("v1", "ConfigMap", "written-at-1-34"),
        )
        upgrades.refresh()
        with refused("InvalidRequestException", "deviceclasses/gpus exists"):
            upgrades.begin("1.33")
        cluster.kubectl("delete", "deviceclass/gpus")
        upgrades.refresh()
        assert upgrades.move("1.33")["type"] == "VersionRollback"
        assert versions(cluster) == ("1.33", "v1.33", "v1.33")
        cluster.get("configmap/written-at-1-34")

        upgrades.move("1.34", force=True)
        upgrades.move_nodes("workers")
        assert versions(cluster) == ("1.34", "v1.34", "v1.34")
        assert upgrades.status_of("Kubelet version skew", BACK) == "ERROR"
        so_far = bodies["hello"]
        until(lambda: bodies["hello"] > so_far + 20)
    assert (failures, set(bodies)) == ([], {"hello"})


CONFIGURATION = """
variable "kubernetes" {}
variable "role" {}
variable "subnets" { type = list(string) }

resource "aws_eks_cluster" "this" {
  name     = "planned"
  version  = var.kubernetes
  role_arn = var.role
  vpc_config { subnet_ids = var.subnets }
}

data "aws_eks_addon_version" "proxy" {
  addon_name         = "kube-proxy"
  kubernetes_version = aws_eks_cluster.this.version
}

resource "aws_eks_addon" "proxy" {
  cluster_name  = aws_eks_cluster.this.name
  addon_name    = "kube-proxy"
  addon_version = data.aws_eks_addon_version.proxy.version
}
"""


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_terraform_changes_the_version_in_place(new_installation, tmp_path):
    marram = new_installation()
    marram.marram("up")
    eks = marram.client("eks")
    values = {
        "role": service_role(marram.client("iam"), "eks.amazonaws.com")["Arn"],
        "subnets": public_network(marram.client("ec2")).subnets,
    }
    (tmp_path / "main.tf").write_text(CONFIGURATION)
    (tmp_path / "terraform.tfvars.json").write_text(json.dumps(values))
    tofu = Tofu(marram, tmp_path)
    tofu("init")
    endpoints = set()
    for version in ("1.32", "1.33"):
        tofu.apply(f"-var=kubernetes={version}")
        cluster = eks.describe_cluster(name="planned")["cluster"]
        proxy = eks.describe_addon(clusterName="planned", addonName="kube-proxy")["addon"]
        assert (cluster["version"], proxy["addonVersion"][1:5]) == (version, version)
        endpoints.add(cluster["endpoint"])
    assert len(endpoints) == 1
    tofu("plan", "-detailed-exitcode", "-var=kubernetes=1.33")
