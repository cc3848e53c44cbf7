"""Gives pods the addresses that the node's interface holds in the VPC."""

from __future__ import annotations

import json
import shutil
import subprocess
from functools import partial
from ipaddress import IPv4Network
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING

from marram.guest.pod_mtu import follow_node_mtu, node_mtu

if TYPE_CHECKING:
    from marram.guest.joining import JoinAnswer

PREPARED = Path("/etc/marram/cni.conflist")
ACTIVE = Path("/etc/cni/net.d/10-vpc.conflist")
PLUGIN_RESULTS = Path("/var/lib/cni/results")
MOST_PODS = 110
HOST_NETWORK_PODS = 2


def max_pods(answer: JoinAnswer) -> int:
    addresses = sum(IPv4Network(cidr).num_addresses for cidr in answer["pod_cidrs"])
    return min(addresses + HOST_NETWORK_PODS, MOST_PODS)


def cni_config(answer: JoinAnswer, node_address: str, mtu: int = 1500) -> str:
    ranges = [
        {
            "subnet": answer["subnet_cidr"],
            "rangeStart": str(block[0]),
            "rangeEnd": str(block[-1]),
            "gateway": node_address,
        }
        for block in map(IPv4Network, answer["pod_cidrs"])
    ]
    ipam = {
        "type": "host-local",
        "ranges": [ranges],
        "routes": [{"dst": "0.0.0.0/0"}],
        # No pod survives a reboot, so neither should its lease.
        "dataDir": "/run/cni-ipam",
    }
    plugins = [
        {"type": "ptp", "mtu": mtu, "ipam": ipam},
        {"type": "portmap", "capabilities": {"portMappings": True}},
    ]
    return json.dumps({"cniVersion": "1.0.0", "name": "vpc", "plugins": plugins})


def firewall(answer: JoinAnswer, node_address: str) -> str:
    """Traffic that leaves the VPC takes the node's address.

    A Service that kube-proxy has not yet taken up is refused at once: conntrack would otherwise
    remember the miss, and the client would hang after the rules had come.
    """
    return f"""
    table ip marram {{
        chain leaving {{
            type nat hook postrouting priority srcnat + 1
            oifname eth0 ip daddr != {{ {", ".join(answer["vpc_cidrs"])} }} snat to {node_address}
        }}
        chain unknown_services {{
            type filter hook forward priority filter + 1
            ip daddr {answer["service_cidr"]} reject
        }}
    }}
    """


def forget_pods() -> None:
    """Those of the last boot. One whose note a power cut emptied could never start again."""
    shutil.rmtree(PLUGIN_RESULTS, ignore_errors=True)


def configure(answer: JoinAnswer, node_address: str) -> None:
    config = cni_config(answer, node_address, node_mtu())
    for path in (PREPARED, ACTIVE):
        path.parent.mkdir(parents=True, exist_ok=True)
    PREPARED.write_text(config)
    if answer["cni"]:
        # The add-on's pod would do this too, but the kubelet looks only every five seconds.
        ACTIVE.write_text(config)
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    subprocess.run(["nft", "-f", "-"], input=firewall(answer, node_address), text=True, check=True)
    follow_mtu(answer, node_address)


def follow_mtu(answer: JoinAnswer, node_address: str) -> None:
    prepare = partial(_prepare_for_mtu, answer, node_address)
    Thread(target=follow_node_mtu, args=[prepare], daemon=True).start()


def _prepare_for_mtu(answer: JoinAnswer, node_address: str, mtu: int) -> bool:
    config, former = cni_config(answer, node_address, mtu), PREPARED.read_text()
    # The operator may have edited the active one, or put another network in its place.
    in_use = ACTIVE.exists() and ACTIVE.read_text() == former
    if config != former:
        for path in (ACTIVE, PREPARED) if in_use else (PREPARED,):
            draft = path.with_suffix(".new")
            draft.write_text(config)
            draft.replace(path)
    return in_use
