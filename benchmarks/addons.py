"""How soon an Ingress answers and a new claim is mounted, beside a plain pod's start."""

import time
from statistics import median

from benchmarks.finish_line import poll
from benchmarks.through_marram import kubernetes_client
from marram.kube.objects import manifest, path_of
from tests.support import workloads
from tests.support.clusters import is_ready
from tests.support.ingress import install_controller
from tests.support.storage import install_driver
from tests.support.traffic import fetch

POLL_SECONDS = 0.02


def addon_latencies(marram, cluster, runs):
    """Median seconds for a plain pod, an Ingress and a claim."""
    install_controller(cluster)
    install_driver(cluster)
    with kubernetes_client(marram, cluster.describe()) as api:
        cluster.apply(workloads.storage_class("timed"), *workloads.site("timed", "default", "up"))
        cluster.kubectl("rollout", "status", "deployment/timed")
        kinds = (_plain_pod, _ingress, _claim)
        times = [[_timed(api, kind, f"timed-{run}") for kind in kinds] for run in range(runs)]
    return [median(kind) for kind in zip(*times, strict=True)]


def _timed(api, kind, name):
    objects, is_done = kind(name)
    start = time.monotonic()
    for each in objects:
        api.post(path_of(each).rpartition("/")[0], json=each).raise_for_status()
    poll(lambda: is_done(api.get(path_of(objects[-1])).json()), POLL_SECONDS)
    seconds = time.monotonic() - start
    for each in reversed(objects):
        api.delete(path_of(each)).raise_for_status()
        poll(lambda each=each: api.get(path_of(each)).status_code == 404, POLL_SECONDS)
    time.sleep(2)  # so that the next one does not pay for this one's teardown
    return seconds


def _plain_pod(name):
    (_, pod), _ = _claim(name)
    del pod["spec"]["volumes"], pod["spec"]["containers"][0]["volumeMounts"]
    return [pod], is_ready


def _claim(name):
    spec = workloads.keeper(name, "default", "timed")["spec"]
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
    wanted = spec["volumeClaimTemplates"][0]["spec"]
    claim = manifest("v1", "PersistentVolumeClaim", name, "default", spec=wanted)
    pod = manifest(
        "v1", "Pod", name, "default", spec=spec["template"]["spec"] | {"volumes": volumes}
    )
    return [claim, pod], is_ready


def _ingress(name):
    def answers(ingress):
        shown = ingress["status"]["loadBalancer"].get("ingress")
        return shown and fetch(shown[0]["hostname"]) == "up"

    ingress = workloads.ingress("timed", "default")
    ingress["metadata"]["name"] = name
    return [ingress], answers
