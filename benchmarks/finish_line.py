"""The last leg, which is the same code for Marram and for the bare launch."""

import json
import time
from datetime import datetime

import httpx

PODS = "/api/v1/namespaces/default/pods"
RESOLVE = "until timeout 0.2 nslookup kubernetes.default.svc.cluster.local; do sleep 0.05; done"
PROBE = {
    "metadata": {"name": "probe"},
    "spec": {
        "restartPolicy": "Never",
        "containers": [
            {
                "name": "probe",
                "image": "marram.internal/busybox:1",
                "command": ["sh", "-c", RESOLVE],
            }
        ],
    },
}


def poll(condition, seconds=0.02):
    deadline = time.monotonic() + 120
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(condition)
        time.sleep(seconds)


def watch(api: httpx.Client, path):
    with api.stream("GET", path, params={"watch": 1}, timeout=120) as response:
        for line in response.raise_for_status().iter_lines():
            yield json.loads(line)["object"]


def resolve_a_service(api: httpx.Client):
    """The monotonic time of the answer, by the pod's log: its status follows a second later."""
    # It is refused until the namespace has its service account.
    poll(lambda: api.post(PODS, json=PROBE).is_success)
    next(pod for pod in watch(api, PODS) if pod["status"]["phase"] == "Succeeded")
    last_line = api.get(f"{PODS}/probe/log", params={"timestamps": 1, "tailLines": 1}).text
    answered = datetime.fromisoformat(last_line.split()[0]).timestamp()
    return time.monotonic() - (time.time() - answered)


def resolve_on_every_node(api: httpx.Client):
    """Returns how many there are, once a pod on each has its answer."""
    nodes = api.get("/api/v1/nodes").raise_for_status().json()["items"]
    waiting = {node["metadata"]["name"] for node in nodes}
    for name in waiting:
        probe = {"metadata": {"name": name}, "spec": PROBE["spec"] | {"nodeName": name}}
        poll(lambda probe=probe: api.post(PODS, json=probe).is_success)
    for pod in watch(api, PODS):
        if pod["status"]["phase"] == "Succeeded":
            waiting.discard(pod["metadata"]["name"])
        if not waiting:
            return len(nodes)
    raise TimeoutError(waiting)
