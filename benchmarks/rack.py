"""One TCP stream between pods on two hosts, and over a bare VXLAN link between the same hosts.

The hosts are namespaces on one bridge, so the figures are of CPU time, and of no network card.
"""

import subprocess
import sys
from contextlib import ExitStack, contextmanager
from statistics import median

from marram.linux import network
from marram.linux.namespaces import Namespace
from tests.support.clusters import Cluster, is_ready, name_of, public_network, tool_pod
from tests.support.installation import run, until
from tests.support.rack import new_rack

PORT = 5001
VXLAN_PORT = 4789
BARE_ADDRESSES = ("10.99.0.1", "10.99.0.2")
RECEIVE = f"""
import socket
server, room = socket.create_server(("", {PORT})), bytearray(1 << 20)
print("listening", flush=True)
while True:
    with server.accept()[0] as connection:
        while connection.recv_into(room):
            pass
"""
SEND = f"""
import socket, sys, time
connection, block = socket.create_connection((sys.argv[1], {PORT})), bytes(1 << 20)
start, sent = time.monotonic(), 0
while time.monotonic() < start + float(sys.argv[2]):
    connection.sendall(block)
    sent += len(block)
connection.shutdown(socket.SHUT_WR)
connection.recv(1)
print(sent * 8 / 1e9 / (time.monotonic() - start))
"""


def pod_throughput(folder, runs=25, seconds=1):
    """The medians of the bare link and of the pods, in that order, in Gbit/s."""
    with new_rack(folder, size=2) as rack, bare_link(rack) as bare, rack.hosts[0].entered():
        first = rack.hosts[0]
        cluster = Cluster(first, "timed", public_network(first.client("ec2"))).wait()
        cluster.add_group("nodes", 2)
        streams = bare, _between_pods(rack, cluster)
        for stream in streams:
            stream(1)
        rates = [[stream(seconds) for stream in streams] for _ in range(runs)]
    return tuple(median(each) for each in zip(*rates, strict=True))


@contextmanager
def bare_link(rack):
    """A namespace on each host, with nothing in it but its end of the link."""
    with ExitStack() as stack:
        near, far = (Namespace(rack.folder / f"bare-{host.name}") for host in rack.hosts)
        peers = reversed(rack.hosts)
        for end, address, host, peer in zip(
            (near, far), BARE_ADDRESSES, rack.hosts, peers, strict=True
        ):
            end.create()
            stack.callback(end.delete)
            with end.reference() as inner, host.entered():
                network.ip(
                    f"link add bare mtu 1450 netns {inner} type vxlan id 1 "
                    f"local {host.address} remote {peer.address} dstport {VXLAN_PORT}"
                )
            with end.entered():
                network.ip(f"address add {address}/24 dev bare", "link set bare up")
        with far.entered():
            receiver = subprocess.Popen([sys.executable, "-c", RECEIVE], stdout=subprocess.PIPE)
        stack.enter_context(receiver)
        stack.callback(receiver.kill)
        receiver.stdout.readline()
        held = stack.enter_context(near.reference())
        send = ("nsenter", f"--net={held}", sys.executable, "-c", SEND, BARE_ADDRESSES[1])
        yield lambda seconds: float(run(*send, str(seconds)))


def _between_pods(rack, cluster):
    hosts = {rack.host_of(each["InstanceId"]) for each in cluster.instances("nodes")}
    assert len(hosts) == 2, "Both nodes are on one host."
    pods = [tool_pod(name, "python3", "-c", RECEIVE) for name in ("sender", "receiver")]
    for pod, node in zip(pods, cluster.nodes(), strict=True):
        pod["spec"]["nodeName"] = name_of(node)
    cluster.apply(*pods)
    until(lambda: all(is_ready(cluster.get("pod", name_of(pod))) for pod in pods))
    until(lambda: cluster.kubectl("logs", "receiver"))
    address = cluster.get("pod", "receiver")["status"]["podIP"]
    send = ("exec", "sender", "--", "/usr/bin/python3", "-c", SEND, address)
    return lambda seconds: float(cluster.kubectl(*send, str(seconds)))
