"""Nodes and pods reach what the host reaches, and nothing of the host's own."""

import socket
from contextlib import contextmanager

import pytest

from marram.linux.network import ip
from tests.support import internet as outside
from tests.support.clusters import name_of
from tests.support.installation import run, until

NATIVE_FIREWALL = """
table inet site {
    chain forward { type filter hook forward priority 0; policy drop; }
    chain input {
        type filter hook input priority 0; policy drop
        iif lo accept
        ct state established accept
    }
}
"""


@contextmanager
def firewall(kind):
    if kind == "nftables":
        run("nft", "-f", "-", input=NATIVE_FIREWALL)
    elif kind:
        run(kind, "--policy", "FORWARD", "DROP")
    try:
        yield
    finally:
        if kind == "nftables":
            run("nft", "delete table inet site")
        elif kind:
            run(kind, "--policy", "FORWARD", "ACCEPT")


@pytest.fixture(scope="module")
def trusted_hub(cluster, marram, internet):
    """Removed afterwards, since such a folder also hides the loaded images of its registry."""
    folder = "/etc/containerd/certs.d/docker.io"
    ids = [instance["InstanceId"] for instance in cluster.instances("blue")]
    for id in ids:
        trust = f"mkdir -p {folder}; cat >{folder}/ca.crt"
        marram.in_machine(id, trust, input=internet.ca_certificate)
    yield
    for id in ids:
        marram.in_machine(id, f"rm -r {folder}")


@pytest.mark.usefixtures("trusted_hub")
@pytest.mark.parametrize("kind", [None, "iptables-nft", "iptables-legacy", "nftables"])
def test_kubectl_run_pulls_from_docker_hub(cluster, marram, internet, kind):
    pod = cluster.web_pods()[0]
    with firewall(kind):
        if kind and kind != "nftables":
            until(lambda: marram.site.scope in run(kind, "--list-rules", "FORWARD"))
        fetch = f"timeout 3 wget -qO- http://{outside.SITE}"
        assert until(lambda: cluster.in_pod(pod, fetch)) == outside.HOST_ADDRESS
        internet.requests.clear()
        cluster.kubectl("run", "nginx", "--image=nginx", "--restart=Never")
        try:
            until(lambda: cluster.kubectl("logs", "nginx").strip() == outside.GREETING)
        finally:
            cluster.kubectl("delete", "pod", "nginx")
        assert "/v2/library/nginx/manifests/latest" in internet.requests


def test_a_vpc_cannot_reach_the_hosts_services_or_marrams_own(cluster, marram):
    pod = cluster.web_pods()[0]
    api = marram.home.connection().address
    host = run("ip", "-brief", "-4", "address", "show", marram.site.scope).split()[2].split("/")[0]
    with marram.site.edge.entered():
        routes = run("ip", "route").splitlines()
    management = next(line.split()[2] for line in routes if " dev cp-" in line)

    def connects(address, port):
        return cluster.in_pod(pod, f"timeout 9 nc -w 2 {address} {port} -e true", check=False)

    with socket.create_server(("0.0.0.0", 0)) as service:
        port = service.getsockname()[1]
        closed = [(host, port), (outside.HOST_ADDRESS, port), (api, 8443), (management, 443)]
        socket.create_connection((management, 443), 5).close()
        assert connects(api, 443).returncode == 0, name_of(pod)
        assert [target for target in closed if connects(*target).returncode == 0] == []


def test_the_host_does_not_become_a_router_for_others(cluster, marram, internet):
    api = marram.home.connection().address
    with internet.namespace.entered():
        ip(f"route add {api} via {outside.HOST_ADDRESS}")
        try:
            with pytest.raises(TimeoutError):
                socket.create_connection((api, 443), 2)
        finally:
            ip(f"route delete {api}")
