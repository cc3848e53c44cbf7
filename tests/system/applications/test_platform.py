"""The example platform, from a local checkout to the shared cluster."""

import json
import shutil

import pytest

from tests.support import workloads
from tests.support.addons import Addons
from tests.support.installation import CLONE, until
from tests.support.syncing import commit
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


@pytest.fixture
def checkout(cluster, ingress_controller, ebs_driver, tmp_path):
    yield shutil.copytree(CLONE / "examples/platform", tmp_path / "platform")
    cluster.kubectl("delete", "application/platform", ARGO, "--ignore-not-found")
    assert cluster.get("applications,applicationsets", ARGO)["items"] == []
    assert cluster.get("deployments,ingresses,pvc,jobs", GUESTBOOK)["items"] == []
    Addons(cluster.eks, cluster.name, until).remove("marram-sync")


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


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
