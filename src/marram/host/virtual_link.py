"""Hands a machine's link on to its guest, by a bridge and a tap in the machine's own namespace.

The router still sees one link, and checks what comes from it as it does for a container machine.
"""

from dataclasses import dataclass
from pathlib import Path

from marram.cloud.host_links import ETHERNET_MTU
from marram.linux import network
from marram.linux.namespaces import Namespace
from marram.linux.oci import SANDBOX_UID

TAP = "tap0"
TUN = Path("/dev/net/tun")
# The bridge would keep frames for an address that one of its ports has.
UNUSED_MAC = "fe:ff:ff:ff:ff:fe"
"""The bridge carries that much whatever the guest is told, as the router's end does."""


@dataclass(frozen=True)
class Link:
    mac: str
    gateway: str
    mtu: int


def hand_over(namespace: Namespace, mac: str) -> Link:
    """For a namespace that the router has just plugged."""
    with namespace.entered():
        (route,) = network.ip_query("route", "show", "default")
        (link,) = network.ip_query("address", "show", "eth0")
        network.disable_ipv6()
        network.ip(
            "address flush dev eth0",
            f"tuntap add {TAP} mode tap user {SANDBOX_UID} vnet_hdr",
            "link add guest up type bridge mcast_snooping 0",
            f"link set eth0 address {UNUSED_MAC} mtu {ETHERNET_MTU} master guest",
            f"link set {TAP} master guest up",
            # With two ports there is nothing to learn, and a guest could fill the table.
            *(f"link set {port} type bridge_slave learning off" for port in ("eth0", TAP)),
        )
    return Link(mac, route["gateway"], link["mtu"])
