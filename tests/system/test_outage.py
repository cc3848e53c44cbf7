"""Workloads outlive the service, and nothing that it acknowledged is lost."""

import itertools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from botocore.exceptions import BotoCoreError

from tests.support import internet as outside
from tests.support.clusters import is_ready, name_of, where
from tests.support.installation import until

OUTAGE_SECONDS = 60


def test_a_minute_without_the_service(cluster, marram):
    pods = cluster.web_pods()
    # IAM logins pause with the service, so the test watches as a service account.
    cluster.kubectl("create", "serviceaccount", "watcher")
    binding = ("--clusterrole=cluster-admin", "--serviceaccount=default:watcher")
    cluster.kubectl("create", "clusterrolebinding", "watcher", *binding)
    token = "--token=" + cluster.kubectl("create", "token", "watcher").strip()
    members = marram.processes("member-")
    ready_since = readiness(cluster.nodes())

    acknowledged = []
    with ThreadPoolExecutor() as pool:
        writers = [
            pool.submit(write_until_cut_off, marram.client("ec2"), acknowledged) for _ in "ab"
        ]
        until(lambda: len(acknowledged) > 20)
        os.kill(marram.status()["pid"], signal.SIGKILL)
        killed = time.monotonic()
        for writer in writers:
            writer.result()
    try:
        assert marram.marram("status", check=False).returncode == 1
        assert marram.marram("exec", "--", "true", check=False).returncode != 0

        victim = name_of(pods[0])
        cluster.kubectl(token, "delete", "pod", victim)

        def replacement():
            beside = f"--field-selector=spec.nodeName={pods[0]['spec']['nodeName']}"
            now = cluster.get(token, "pods", "--selector=app=web", beside)["items"]
            return [name_of(pod) for pod in now if is_ready(pod) and name_of(pod) != victim]

        (newcomer,) = until(replacement)
        script = f"timeout 9 wget -qO- http://web; timeout 9 wget -qO- http://{outside.SITE}"
        while time.monotonic() < killed + OUTAGE_SECONDS:
            time.sleep(5)
            assert readiness(cluster.get(token, "nodes")["items"]) == ready_since
            answer = cluster.kubectl(token, "exec", newcomer, "--", "sh", "-ec", script)
            assert answer.endswith(outside.HOST_ADDRESS)
    finally:
        marram.marram("up")

    found = marram.client("ec2").describe_internet_gateways(Filters=where("tag-key", "outage"))
    assert {each["InternetGatewayId"] for each in found["InternetGateways"]} >= set(acknowledged)
    until(lambda: readiness(cluster.nodes()) == ready_since)
    until(lambda: marram.status()["waiting"] == [])
    assert marram.processes("member-") == members, "the control plane was adopted, not restarted"
    assert cluster.describe()["status"] == cluster.group("blue")["status"] == "ACTIVE"


def readiness(nodes):
    assert all(map(is_ready, nodes))
    return {
        name_of(node): condition["lastTransitionTime"]
        for node in nodes
        for condition in node["status"]["conditions"]
        if condition["type"] == "Ready"
    }


def write_until_cut_off(ec2, acknowledged):
    tags = [{"ResourceType": "internet-gateway", "Tags": [{"Key": "outage", "Value": ""}]}]
    with suppress(BotoCoreError):
        for _ in itertools.repeat(None, 5000):
            made = ec2.create_internet_gateway(TagSpecifications=tags)
            acknowledged.append(made["InternetGateway"]["InternetGatewayId"])
