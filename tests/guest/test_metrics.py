import pytest

from marram.guest.metrics_api import Failure, answer
from marram.guest.metrics_usage import UNKNOWN, read_summary

ROOT = "/apis/metrics.k8s.io/v1beta1"
POD = {"metadata": {"name": "web", "namespace": "shop"}, "spec": {"nodeName": "one"}}


def stats(second, cpu_seconds, started="first"):
    cpu = {"time": f"2026-01-01T00:00:{second:02}Z", "usageCoreNanoSeconds": cpu_seconds * 10**9}
    return {"startTime": started, "cpu": cpu, "memory": {"workingSetBytes": 2048}}


def usage_after(*readings):
    usage = UNKNOWN
    for each in readings:
        pod = {"podRef": POD["metadata"], "containers": [{"name": "app", **each}]}
        usage = read_summary({"node": each, "pods": [pod]}, usage)
    return {"one": usage}


def test_a_rate_is_that_between_two_readings_and_selectors_go_to_the_api_server():
    asked = []
    usage = usage_after(stats(0, 10), stats(20, 15), stats(20, 15))
    target = f"{ROOT}/namespaces/shop/pods?labelSelector=a+in+(b)&limit=1"
    (item,) = answer(target, usage, lambda path: asked.append(path) or {"items": [POD]})["items"]
    assert item["containers"] == [{"name": "app", "usage": {"cpu": "250000000n", "memory": "2Ki"}}]
    assert item["window"] == "20.000s"
    assert asked == ["/api/v1/namespaces/shop/pods?labelSelector=a+in+%28b%29&resourceVersion=0"]


@pytest.mark.parametrize("last", [stats(40, 20, "restarted"), stats(40, 1), {}])
def test_a_restarted_or_unmeasured_container_has_no_rate(last):
    usage = usage_after(stats(0, 10), stats(20, 15), last)
    with pytest.raises(Failure, match="no metrics of web"):
        answer(f"{ROOT}/namespaces/shop/pods/web", usage, lambda path: POD)


@pytest.mark.parametrize("path", ["/secrets", "/nodes/one/proxy", "/nodes/..", "/pods?watch=true"])
def test_no_other_request_is_passed_on(path):
    with pytest.raises(Failure):
        answer(ROOT + path, {}, pytest.fail)
