"""Requests a second through an application load balancer, and through HAProxy set up by hand.

Both have a public address in the cluster's VPC, run the same HAProxy, and lead to the same pods.
The pods answer from memory, so that the proxies' own cost is what shows.
"""

import re
from statistics import median
from types import SimpleNamespace

from tests.support.balancers import Balancer, Group, Listener, eventually, forward, new_front
from tests.support.clusters import is_ready, tool_pod
from tests.support.installation import run, until

PODS = ("benchmark-a", "benchmark-b")
PORT = 8080
COMMON = """
global
  fd-hard-limit 131072
defaults
  mode http
  timeout connect 5s
  timeout client 60s
  timeout server 60s
"""
POD = f"""{COMMON}
frontend pod
  bind :{PORT}
  http-request return status 200 content-type text/plain string {"x" * 1024}
"""
BY_HAND = f"""{COMMON}
listen web
  bind :80
  option forwardfor
  option httpchk
  http-request set-header X-Forwarded-Proto http
"""


def balancer_throughput(marram, cluster, runs=5, seconds=10):
    """The medians of the hand-configured HAProxy and of the load balancer, in that order."""
    with new_front(marram, cluster.network) as front:
        pods = _start_pods(cluster, front)
        urls = _by_hand(front, pods), _load_balancer(front, pods)
        for url in urls:
            eventually(lambda url=url: run("curl", "-sSf", "-m5", url))
            _wrk(url, 1)
        rates = [[_wrk(url, seconds) for url in urls] for _ in range(runs)]
    return tuple(median(each) for each in zip(*rates, strict=True))


def _start_pods(cluster, front):
    serve = 'echo "$0" >/dev/shm/cfg; exec /usr/sbin/haproxy -f /dev/shm/cfg'
    cluster.apply(*(tool_pod(name, "sh", "-c", serve, POD) for name in PODS))
    front.cleanup.callback(cluster.kubectl, "delete", "pod", *PODS)
    until(lambda: all(is_ready(cluster.get("pod", name)) for name in PODS))
    front.open(cluster.describe()["resourcesVpcConfig"]["clusterSecurityGroupId"])
    return [SimpleNamespace(address=cluster.get("pod", name)["status"]["podIP"]) for name in PODS]


def _by_hand(front, pods):
    machine = front.machine()
    front.ec2.modify_instance_attribute(InstanceId=machine.id, Groups=[front.front])
    servers = "".join(f"  server pod-{n} {p.address}:{PORT} check\n" for n, p in enumerate(pods))
    machine.sh("cat >/run/cfg; haproxy -D -f /run/cfg >/dev/null 2>&1", input=BY_HAND + servers)
    return f"http://{machine.describe()['PublicIpAddress']}/"


def _load_balancer(front, pods):
    balancer, group = Balancer(front), Group(front, pods, port=PORT, TargetType="ip")
    Listener(balancer, 80, forward(group))
    group.wait("healthy", *pods)
    return f"http://{balancer.name}/"


def _wrk(url, seconds):
    report = run("wrk", "--threads=1", "--connections=64", f"--duration={seconds}s", url)
    assert "Non-2xx" not in report, report
    return float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1])
