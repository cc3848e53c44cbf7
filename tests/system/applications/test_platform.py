"""The example platform, from a local checkout to the shared cluster."""

import json
import shutil
from contextlib import closing

import pytest

from marram.kube.objects import manifest
from tests.support import workloads
from tests.support.addons import Addons
from tests.support.clusters import tool_pod
from tests.support.console import Visitor
from tests.support.installation import CLONE, until
from tests.support.syncing import FINALIZER, HERE, commit
from tests.support.traffic import fetch

ARGO, GUESTBOOK = "--namespace=argocd", "--namespace=platform-guestbook"
SLOW_HOOK = """
apiVersion: batch/v1
kind: Job
metadata:
  name: gate
  annotations: {argocd.argoproj.io/hook: PreSync}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: gate
          image: marram.internal/busybox:1
          command: [sh, -c, 'until [ -e /tmp/open ]; do sleep 0.2; done']
"""

GIT_SERVER = """
mkdir -p /etc /run/sshd /repository
printf 'root:x:0:0::/:/bin/sh\\nsshd:x:1:1::/:/bin/false\\n' >/etc/passwd
for name in host user; do ssh-keygen -q -t ed25519 -N '' -f /$name; done
cd /repository
echo '{apiVersion: v1, kind: ConfigMap, metadata: {name: private}}' >map.yaml
git init -q && git add . && git -c user.name=a -c user.email=a@example.test commit -qm First
exec /usr/sbin/sshd -D -e -f /dev/null -h /host -o AuthorizedKeysFile=/user.pub -o StrictModes=no
"""


@pytest.fixture(scope="module", autouse=True)
def addon_removed(cluster):
    yield
    Addons(cluster.eks, cluster.name, until).remove("marram-sync")


@pytest.fixture
def checkout(cluster, ingress_controller, ebs_driver, tmp_path):
    yield shutil.copytree(CLONE / "examples/platform", tmp_path / "platform")
    cluster.kubectl("delete", "application/platform", ARGO, "--ignore-not-found")
    assert cluster.get("applications,applicationsets", ARGO)["items"] == []
    assert cluster.get("deployments,ingresses,pvc,jobs", GUESTBOOK)["items"] == []
    until(lambda: "checkout-" not in cluster.kubectl("get", "secrets", ARGO))


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def assert_the_console_shows_the_guestbook(marram, cluster, host):
    settings = marram.environment
    console = settings["AWS_ENDPOINT_URL"].replace("//api.", "//console.")
    visitor = Visitor(console, marram.home.ca_certificate)
    with closing(visitor.http):
        visitor.sign_in(settings["AWS_ACCESS_KEY_ID"], settings["AWS_SECRET_ACCESS_KEY"])
        tree = f"clusters/{cluster.name}/platform"
        until(lambda: "teams set Healthy team-blue Healthy Synced" in visitor.read(tree))
        assert "page Healthy Synced Deployment" in visitor.read(f"{tree}/argocd/guestbook")
        balancers = marram.client("elbv2").describe_load_balancers()["LoadBalancers"]
        (balancer,) = [each for each in balancers if each["DNSName"] == host]
        name = balancer["LoadBalancerName"]
        until(lambda: " 1 healthy " in visitor.read(f"load-balancers/{name}"))
        picture = visitor.read(f"vpcs/{balancer['VpcId']}")
        assert f"{name} Active Load balancer" in picture
        assert f"{cluster.name} Control plane" in picture
        node = cluster.get("nodes")["items"][0]["spec"]["providerID"].rpartition("/")[2]
        assert "Console output Download" in visitor.read(f"instances/{node}")
        assert "In-use" in visitor.read("volumes").partition("Attached to")[2]


def test_the_example_comes_up_follows_commits_heals_and_prunes(marram, cluster, checkout):
    def install(*options, **more):
        command = ("platform", "install", str(checkout), "--cluster", cluster.name, "--size=large")
        return marram.marram(*command, "--set=replicas=1", *options, timeout=380, **more)

    def applications():
        items = cluster.get("applications", ARGO)["items"]
        return {each["metadata"]["name"]: each for each in items}

    def standing():
        statuses = (each["status"] for each in applications().values())
        return {
            (s["sync"]["status"], s["health"]["status"], s["sync"]["revision"]) for s in statuses
        }

    def gates():
        return cluster.get("pods", GUESTBOOK, "--selector=job-name=gate")["items"]

    revision = commit(checkout)
    tree = json.loads(install("--json"))["tree"]
    assert {each["name"] for each in tree["children"]} == {
        *("greetings", "guestbook", "messages", "teams")
    }
    assert standing() == {("Synced", "Healthy", revision)}
    assert {"team-blue", "team-green"} < applications().keys()
    # The tree's own root does not repeat `replicas`, and has by now synced itself.
    assert cluster.get("deployment/page", GUESTBOOK)["spec"]["replicas"] == 1
    host = workloads.hostname_of(cluster, "ingress", "guestbook", "platform-guestbook")
    until(lambda: fetch(host) == "Hello from the platform.")
    cluster.kubectl("exec", GUESTBOOK, "deployment/visits", "--", "/var/www/cgi-bin/visit")
    assert_the_console_shows_the_guestbook(marram, cluster, host)

    cluster.kubectl("scale", "deployment/page", GUESTBOOK, "--replicas=0")
    until(lambda: cluster.get("deployment/page", GUESTBOOK)["spec"]["replicas"] == 1)

    edit(checkout / "charts/guestbook/values.yaml", "Hello from", "Goodbye from")
    edit(checkout / "root/values_large.yaml", "components:\n  messages: 1\n", "")
    (checkout / "charts/guestbook/templates/gate.yaml").write_text(SLOW_HOOK)
    shutil.rmtree(checkout / "teams/green")
    revision = commit(checkout)
    assert install("--timeout=0", check=False).returncode == 1
    (gate,) = until(lambda: [each for each in gates() if each["status"]["phase"] == "Running"])
    cluster.kubectl("delete", "pods", ARGO, "--all", "--force", "--grace-period=0")
    until(lambda: cluster.get("deployment/marram-sync", ARGO)["status"].get("readyReplicas"))
    cluster.kubectl("exec", GUESTBOOK, gate["metadata"]["name"], "--", "touch", "/tmp/open")

    until(lambda: fetch(host) == "Goodbye from the platform.")
    until(lambda: applications().keys() == {"platform", "greetings", "guestbook", "team-blue"})
    until(lambda: standing() == {("Synced", "Healthy", revision)})
    assert [each["metadata"]["uid"] for each in gates()] == [gate["metadata"]["uid"]]
    assert cluster.get("greetings", "--namespace=platform-messages")["items"] == []
    visit = ("exec", GUESTBOOK, "deployment/visits", "--", "/var/www/cgi-bin/visit")
    assert cluster.kubectl(*visit).split()[-1] == "2"


def test_the_pod_reads_a_private_repository_over_ssh(cluster):
    addons = Addons(cluster.eks, cluster.name, until)
    if "marram-sync" not in addons.names():
        addons.add("marram-sync")
    cluster.apply(server := tool_pod("git", "sh", "-ec", GIT_SERVER))
    until(lambda: "listening" in cluster.kubectl("logs", "git"))
    address = until(lambda: cluster.get("pod/git")["status"].get("podIP"))
    url, host_key = f"root@{address}:/repository", cluster.in_pod(server, "cat /host.pub")
    login = {"url": url, "sshPrivateKey": cluster.in_pod(server, "cat /user")}
    labels = {"argocd.argoproj.io/secret-type": "repository"}
    spec = {
        "project": "default",
        "source": {"repoURL": url, "path": "."},
        "destination": {"server": HERE, "namespace": "argocd"},
        "syncPolicy": {"automated": {}},
    }
    application = manifest("argoproj.io/v1alpha1", "Application", "private", "argocd", spec=spec)
    application["metadata"]["finalizers"] = [FINALIZER]
    secret = manifest("v1", "Secret", "private", "argocd", labels=labels, stringData=login)
    cluster.apply(secret, application)
    until(lambda: "Host key verification failed" in str(cluster.get("app/private", ARGO)))
    hosts = {"ssh_known_hosts": f"{address} {host_key}"}
    cluster.apply(manifest("v1", "ConfigMap", "argocd-ssh-known-hosts-cm", "argocd", data=hosts))
    until(lambda: cluster.get("configmap/private", ARGO))
    cluster.kubectl("delete", ARGO, "app/private", "secret/private", "cm/argocd-ssh-known-hosts-cm")
    cluster.kubectl("delete", "pod/git")
