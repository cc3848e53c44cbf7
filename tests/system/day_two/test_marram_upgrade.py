"""A cluster that the last release started goes on undisturbed under this one."""

import json
import os
import signal
import sqlite3
from contextlib import closing

import pytest

from marram.kube.objects import manifest
from marram.store.sqlite import FORMAT_VERSION
from tests.support.clusters import is_ready, name_of
from tests.support.installation import is_alive, run, until
from tests.support.last_release import release_environment
from tests.support.storage import ADDON, claim, pod_with, storage_class

BALANCERS = "aws-load-balancer-controller"
SERVE = "echo served >/data/index.html; exec httpd -f -p 8080 -h /data"


@pytest.mark.slow
def test_an_upgrade_migrates_the_store_and_restarts_nothing(new_installation):
    marram = new_installation()
    old = marram.shell | release_environment(marram.user_home)
    run("marram", "up", env=old)
    addons = (f"--addon={ADDON}", f"--addon={BALANCERS}")
    run("marram", "cluster", "create", "old", "--nodes=1", *addons, env=old)

    def kubectl(*arguments, **options):
        return run("kubectl", *arguments, env=marram.environment, **options)

    def get(*arguments):
        return json.loads(kubectl("get", *arguments, "--output=json"))

    pod = pod_with("web", name_of(get("nodes")["items"][0]), mounts=["data"])
    pod["metadata"]["labels"] = {"app": "web"}
    pod["spec"]["containers"][0]["command"] = ["sh", "-c", SERVE]
    ports = [{"port": 80, "targetPort": 8080}]
    spec = {"type": "LoadBalancer", "selector": {"app": "web"}, "ports": ports}
    service = manifest("v1", "Service", "web", spec=spec)
    scheme = "service.beta.kubernetes.io/aws-load-balancer-scheme"
    service["metadata"]["annotations"] = {scheme: "internet-facing"}
    items = [storage_class("ebs"), claim("data", "ebs"), pod, service]
    listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    until(lambda: kubectl("apply", "--filename=-", input=listing))
    (front,) = until(lambda: get("service", "web")["status"]["loadBalancer"].get("ingress"))

    def serves():
        return run("curl", "-sSf", "--max-time", "9", front["hostname"]) == "served\n"

    def containers():
        pods = get("pods", "--all-namespaces")["items"]
        assert all(map(is_ready, pods))
        return {each["containerID"] for pod in pods for each in pod["status"]["containerStatuses"]}

    def sandboxes():
        notes = marram.home.state.glob("runc/*/state.json")
        return {
            note.parent.name: json.loads(note.read_text())["init_process_pid"] for note in notes
        }

    until(serves)
    before, service_pid = (until(containers), sandboxes()), marram.status()["pid"]

    marram.marram("restart")
    assert marram.status()["pid"] != service_pid
    assert format_of(marram.home.store) == FORMAT_VERSION
    assert format_of(marram.home.state / "store.format-1.db") == 1
    # A new node shows that the reconcilers have been round, and that old and new work together.
    marram.marram("cluster", "create", "old", "--nodes=2")
    until(lambda: [*map(is_ready, get("nodes")["items"])] == [True, True])
    until(lambda: marram.status()["waiting"] == [])
    assert serves()
    assert until(containers) >= before[0]
    assert sandboxes().items() >= before[1].items()

    os.kill(pid := marram.status()["pid"], signal.SIGTERM)
    until(lambda: not is_alive(pid))
    assert "newer Marram" in run("marram", "up", env=old, check=False).stderr
    assert serves()
    assert sandboxes().items() >= before[1].items()


def format_of(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]
