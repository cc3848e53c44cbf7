"""The console of a real installation, in Chromium."""

from contextlib import closing

import pytest

from marram.kube.objects import manifest
from tests.support.chromium import Browser
from tests.support.clusters import name_of
from tests.support.iam import allow, new_user
from tests.support.installation import run


@pytest.fixture(scope="module")
def browser(marram, tmp_path_factory):
    with closing(Browser(tmp_path_factory.mktemp("chromium"), marram.home.ca_certificate)) as made:
        made.enter(marram.marram("console", "--print-only").strip())
        yield made
        assert made.complaints() == []


def test_it_shows_a_real_clusters_creation_nodes_and_troubled_pods(browser, cluster):
    browser.visit("clusters/main")
    browser.sees("Control plane", ".timeline")
    browser.press("Nodes")
    browser.sees(f"{name_of(cluster.nodes('green')[0])} Ready green")

    browser.visit("clusters/main/workloads?namespace=kube-system")
    browser.sees("coredns Ready kube-system Deployment")
    container = {"name": "only", "image": "marram.internal/busybox:1"}
    spec = {"nodeSelector": {"colour": "none"}, "containers": [container]}
    cluster.apply(manifest("v1", "Pod", "homeless", "kube-system", spec=spec))
    try:
        browser.sees("Created homeless 0/")
        browser.visit("clusters/main/events?namespace=kube-system")
        browser.sees("homeless Pod in kube-system FailedScheduling")
    finally:
        cluster.kubectl("delete", "pod", "homeless", "--namespace=kube-system")


def test_kubectl_takes_the_downloaded_kubeconfig(browser, marram, cluster):
    browser.visit("clusters/main")
    browser.press("Download kubeconfig")
    saved = browser.downloads / "main.kubeconfig"
    browser.until(saved.exists)
    who = run("kubectl", "--kubeconfig", saved, "auth", "whoami", env=marram.environment)
    assert ":user/marram" in who


def test_a_user_needs_iams_leave_and_the_clusters_own(browser, marram, cluster):
    iam = marram.client("iam")
    for actions, cause in [
        ("eks:Describe*", "not authorized to perform: eks:AccessKubernetesApi"),
        ("eks:*", "has no access entry in the cluster main"),
    ]:
        user = new_user(iam, allow(actions))
        browser.visit("/sign-in?next=/us-east-1/clusters/main/nodes")
        browser.find("[name=key]").send_keys(user["AccessKeyId"])
        browser.find("[name=secret]").send_keys(user["SecretAccessKey"], "\n")
        browser.sees(cause)
    browser.enter(marram.marram("console", "--print-only").strip())
