"""A real control plane's logs, as CloudWatch Logs gives them."""

import json
import os
import signal

import pytest

from tests.support.clusters import Cluster, public_network
from tests.support.installation import is_alive, until

GROUP = "/aws/eks/logged/cluster"
TYPES = ["api", "audit", "authenticator", "controllerManager", "scheduler"]


@pytest.fixture(scope="module")
def logged(marram, ec2):
    logging = json.dumps({"clusterLogging": [{"types": TYPES, "enabled": True}]})
    made = Cluster(marram, "logged", public_network(ec2), "--logging", logging).wait()
    yield made
    made.delete()
    marram.client("logs").delete_log_group(logGroupName=GROUP)


def events(marram, **request):
    pages = marram.client("logs").get_paginator("filter_log_events")
    return list(pages.paginate(logGroupName=GROUP, **request).search("events"))


def test_each_type_has_a_stream_named_as_on_eks(logged, marram):
    logged.kubectl("get", "namespaces")
    expected = {
        "authenticator",
        "kube-apiserver",
        "kube-apiserver-audit",
        "kube-controller-manager",
        "kube-scheduler",
    }
    until(lambda: {e["logStreamName"].rpartition("-")[0] for e in events(marram)} == expected)
    assert events(marram, logStreamNamePrefix="authenticator-", filterPattern='"user/marram"')


def test_shipping_goes_on_where_it_was_killed(logged, marram):
    def created():
        pattern = '{ $.verb = "create" && $.objectRef.name = "marked-*" }'
        found = events(marram, filterPattern=pattern)
        return [json.loads(event["message"])["objectRef"]["name"] for event in found]

    logged.kubectl("create", "configmap", "marked-early")
    until(created)
    logged.kubectl("create", "configmap", "marked-late")
    pid = marram.status()["pid"]
    os.kill(pid, signal.SIGKILL)
    until(lambda: not is_alive(pid))
    marram.marram("up")
    until(lambda: "marked-late" in created())
    assert created().count("marked-early") == 1
