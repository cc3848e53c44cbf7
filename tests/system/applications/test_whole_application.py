"""Images, volumes and load balancers together, through what a user does to an application."""

import re
import shutil

import pytest

from marram.kube.objects import manifest
from tests.support import workloads
from tests.support.clusters import is_ready, name_of
from tests.support.images import busybox_image, write_archive
from tests.support.installation import CLONE, run, until
from tests.support.terraform import Tofu
from tests.support.traffic import fetch, steady_load

EXAMPLE = CLONE / "examples/application"
ASK_FOR_CREDENTIALS = """kubectl exec deployment/web -- busybox sh -c '
    token=$(busybox cat "$AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")
    busybox wget -qO- --header "Authorization: $token" "$AWS_CONTAINER_CREDENTIALS_FULL_URI"'
"""


def readme_commands(heading):
    """The commands that come before any heading, and those under this one."""
    opening, *sections = (EXAMPLE / "README.md").read_text().split("\n## ")
    (section,) = (each for each in sections if each.startswith(heading))
    return "\n".join(re.findall(r"```bash\n(.*?)```", opening + section, re.S))


def reader_settings(folder):
    write_archive(folder / "busybox.tar", busybox_image("busybox", {}))
    return {
        "SOURCE": f"oci-archive:{folder / 'busybox.tar'}",
        "REGISTRY_AUTH_FILE": str(folder / "auth.json"),
    }


def test_the_example_by_manifests(marram, cluster, ingress_controller, ebs_driver, tmp_path):
    script = re.sub(
        "marram cluster create .*",
        f"kubectl config use-context {cluster.name}",
        readme_commands("By manifests"),
    )
    settings = marram.shell | reader_settings(tmp_path)
    assert "This is visit 1." in run("bash", "-euc", script, cwd=EXAMPLE, env=settings)
    host = workloads.hostname_of(cluster, "ingress", "visits", "default")
    followed = run("curl", "-sSfL", f"http://{host}", env=marram.environment)
    assert "This is visit 2." in followed
    cluster.kubectl("delete", f"--filename={EXAMPLE / 'manifests.yaml'}")
    marram.client("ecr").delete_repository(repositoryName="visits", force=True)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_example_by_terraform(new_installation, tmp_path):
    marram = new_installation()
    marram.marram("up")
    tofu = Tofu(marram, shutil.copytree(EXAMPLE, tmp_path / "example") / "terraform")
    script = readme_commands("By Terraform")
    script += "tofu plan -detailed-exitcode; tofu destroy -auto-approve"
    settings = tofu.environment | reader_settings(tmp_path)
    output = run("bash", "-euc", script, cwd=tofu.folder.parent, env=settings, timeout=800)
    assert "This is visit 1." in output
    assert marram.client("elbv2").describe_load_balancers()["LoadBalancers"] == []
    assert marram.client("ec2").describe_volumes()["Volumes"] == []
    marram.marram("cluster", "delete", "shop", "--yes")


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_guides_commands_work_as_written(new_installation, tmp_path):
    marram = new_installation()
    marram.marram("up")
    page = (CLONE / "docs/applications.md").read_text()
    *steps, removal = re.findall(r"```bash\n(.*?)```", page, re.S)
    script = "\n".join([*steps, ASK_FOR_CREDENTIALS, removal])
    settings = marram.shell | reader_settings(tmp_path)
    output = run("bash", "-euc", script, env=settings, timeout=800)
    assert "Hello from a volume" in output
    assert "SecretAccessKey" in output
    assert marram.client("elbv2").describe_load_balancers()["LoadBalancers"] == []
    assert marram.client("ec2").describe_volumes()["Volumes"] == []


def test_a_rolling_update_under_load_loses_no_request(cluster, ingress_controller):
    inside = "--namespace=rolling"

    def roll_to(version):
        cluster.apply(*workloads.site("web", "rolling", version, replicas=2, linger=8))
        cluster.kubectl("rollout", "status", "deployment/web", inside, "--timeout=120s")

    def pods():
        return cluster.get("pods", inside)["items"]

    gated = {"elbv2.k8s.aws/pod-readiness-gate-inject": "enabled"}
    cluster.apply(manifest("v1", "Namespace", "rolling", labels=gated))
    cluster.apply(workloads.ingress("web", "rolling"))
    roll_to("old")
    host = until(lambda: workloads.hostname_of(cluster, "ingress", "web", "rolling"))
    until(lambda: fetch(host) == "old")

    with steady_load(host) as (bodies, failures):
        until(lambda: bodies["old"] > 20)
        roll_to("new")
        until(lambda: len(pods()) == 2 and bodies["new"] > 20)
    assert (failures, set(bodies)) == ([], {"old", "new"})
    assert all(pod["spec"].get("readinessGates") for pod in pods())
    cluster.kubectl("delete", "ingress/web", inside)
    cluster.kubectl("delete", "namespace/rolling", "--wait=false")


def test_a_statefulsets_data_survives_the_termination_of_its_node(cluster, ec2, ebs_driver):
    def running_pod():
        pods = cluster.get("pods", "--selector=app=ledger")["items"]
        return pods and is_ready(pods[0]) and pods[0]

    cluster.apply(
        workloads.storage_class("ledger"),
        workloads.keeper("ledger", "default", "ledger", nodeSelector={"colour": "blue"}),
    )
    first = until(running_pod)
    write = "cd /data; head -c 20000000 /dev/urandom >entries; sync entries .; sha256sum entries"
    checksum = cluster.in_pod(first, write)
    node = cluster.get("node", first["spec"]["nodeName"])
    ec2.terminate_instances(InstanceIds=[node["spec"]["providerID"].rpartition("/")[2]])

    def successor():
        pod = running_pod()
        return pod and pod["metadata"]["uid"] != first["metadata"]["uid"] and pod

    second = until(successor)
    assert name_of(second) == name_of(first)
    assert cluster.in_pod(second, "cd /data; sha256sum entries") == checksum
    cluster.kubectl("delete", "statefulset/ledger", "pvc/data-ledger-0", "storageclass/ledger")
    until(lambda: sum(map(is_ready, cluster.nodes("blue"))) == 2)
