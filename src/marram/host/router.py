"""A VPC's router: a network namespace with one link to the edge and one to each interface.

In a rack, one more leads to the VPC's routers on the other hosts.
"""

from contextlib import suppress
from dataclasses import dataclass

from marram.cloud.host_links import ETHERNET_MTU
from marram.host import edge, vpc_shortcut
from marram.host.nft_text import UPLINK
from marram.host.site import Site, link_name
from marram.host.vpc_firewall import vpc_firewall
from marram.host.vpc_plan import AWS_ADDRESS, METADATA_ADDRESS, Port, VpcPlan, port_link
from marram.linux import network, vxlan
from marram.linux.conntrack import forget_connections, forget_untranslated
from marram.linux.namespaces import Namespace

ANY_TAG = 0xFFFFFFFF ^ vxlan.LARGEST_TAG

SYSCTLS = {
    "ipv4/ip_forward": 1,
    # The firewall checks sources, as each interface's settings ask.
    "ipv4/conf/all/rp_filter": 0,
    "ipv4/conf/default/rp_filter": 0,
    # Nearly every packet is only passing, so looking for its socket is a waste.
    "ipv4/ip_early_demux": 0,
    # The name server has no privileges.
    "ipv4/ip_unprivileged_port_start": 53,
}


@dataclass(frozen=True)
class Router:
    site: Site
    vpc_id: str

    @property
    def namespace(self) -> Namespace:
        return self.site.namespace(self.vpc_id)

    def apply(self, plan: VpcPlan, own_address: str, edge_address: str) -> None:
        if not self.namespace.exists():
            self.namespace.create()
        with self.namespace.entered():
            # The firewall comes first, so that nothing is ever routed unfiltered.
            network.replace_table("marram", vpc_firewall(plan))
            network.disable_ipv6()
            network.set_sysctls(SYSCTLS)
            connected = UPLINK in network.links()
        if not connected:
            edge.connect(self.site, self._edge_link, self.namespace, UPLINK)
        if span := plan.span:
            vxlan.join(self.namespace, span.overlay, vxlan.vni_of(own_address), span.hops)
        with self.namespace.entered():
            _sync_addresses(plan, own_address)
            network.ip(
                f"link set {UPLINK} up",
                # Or else ARP would ask from an address of the VPC's, which the edge ignores.
                f"address replace {own_address}/32 dev {UPLINK}",
                f"route replace default via {edge_address} dev {UPLINK} onlink src {own_address}",
            )
            _sync_routes(plan)
        edge.route(self.site, self._edge_link, own_address, plan.public_addresses)
        self.renew_shortcut(plan)

    def renew_shortcut(self, plan: VpcPlan) -> None:
        if plan.span:
            with self.namespace.entered():
                vpc_shortcut.renew(plan, plan.span)

    def release(self, cidrs: set[str]) -> None:
        """So that their next holder inherits no connection that its own groups would refuse."""
        with self.namespace.entered():
            forget_connections(cidrs)

    def take_over_translation(self, plan: VpcPlan) -> None:
        """What went to a NAT gateway on another host would otherwise never be translated here."""
        with self.namespace.entered():
            forget_untranslated(plan.cidrs)

    def narrow_links(self, plan: VpcPlan) -> None:
        """Lower the MTU of what was plugged in before. A virtual machine learns it by ICMP."""
        for port in plan.ports.values():
            namespace = self.site.namespace(port.namespace_id)
            with suppress(FileNotFoundError):
                if port.namespace_id and namespace.exists():
                    with namespace.entered():
                        for link in network.ip_query("address", "show", "to", port.address):
                            if link.get("mtu", 0) > plan.mtu:
                                # By its number: the name is the machine's own to choose.
                                network.ip(f"link set if{link['ifindex']} mtu {plan.mtu}")

    def plug(self, port: Port, machine: Namespace, link: str, mtu: int = ETHERNET_MTU) -> None:
        """Give a namespace its link, as DHCP would leave it."""
        with self.namespace.entered(), machine.reference() as inner:
            network.delete_link(port.link)
            network.ip(
                f"link add {port.link} up type veth peer {link} address {port.mac} netns {inner}",
                *(f"route replace {route}" for route in _routes(port, _down(port, mtu)).values()),
                *_way_back(port, mtu),
            )
        with machine.entered():
            network.ip(
                f"address add {port.address}/32 dev {link}",
                f"link set {link} mtu {mtu} up",
                f"route replace default via {port.gateway} dev {link} onlink",
            )

    def unplug(self, interface_id: str) -> None:
        if self.namespace.exists():
            with self.namespace.entered():
                network.delete_link(port_link(interface_id))

    def remove(self) -> None:
        if self.namespace.exists():
            edge.disconnect(self.site, self._edge_link)
            vxlan.leave(self.namespace)
        self.namespace.delete()

    @property
    def _edge_link(self) -> str:
        return link_name("vpc", self.vpc_id)


def _sync_addresses(plan: VpcPlan, own_address: str) -> None:
    gateways = (port.gateway for port in plan.all_ports.values())
    wanted = {
        "127.0.0.1",
        own_address,
        METADATA_ADDRESS,
        AWS_ADDRESS,
        *plan.dns_addresses,
        *gateways,
    }
    network.sync_addresses("lo", wanted)


def _sync_routes(plan: VpcPlan) -> None:
    routes = {cidr: f"unreachable {cidr}" for cidr in plan.cidrs}
    links = network.links()
    plugged = [port for port in plan.ports.values() if port.link in links]
    for port in plan.remote_ports.values():
        routes |= _routes(port, vxlan.via(port.address))
    for port in plugged:
        routes |= _routes(port, _down(port, plan.mtu))
    network.sync_routes(routes)
    carriers = (port for port in plan.ports.values() if port.carries_clients)
    rules = {port.mark: [f"fwmark {port.mark}"] for port in carriers}
    if span := plan.span:
        hops = {nat.mark: nat.address for nat in span.nats.values()}
        hops |= {peer.mark: peer.hop for peer in span.peers}
        network.ip(
            *(route for port in plugged for route in _way_back(port, plan.mtu)),
            *(f"route replace default {vxlan.via(hop)} table {mark}" for mark, hop in hops.items()),
        )
        rules |= {nat.mark: [f"fwmark {nat.mark}"] for nat in span.nats.values()}
        # From a namespace's first rule on, the kernel looks up each packet's route four times over.
        if plan.moving_tags:
            rules |= {peer.mark: [f"fwmark {peer.mark}/{ANY_TAG}"] for peer in span.peers}
    network.sync_rules(rules)


def _down(port: Port, mtu: int) -> str:
    """The route has the MTU and the link does not, so a packet that is too large is answered."""
    return f"via {port.address} dev {port.link} onlink mtu {mtu}"


def _way_back(port: Port, mtu: int) -> list[str]:
    """For the answers to a network load balancer's clients, which the firewall marks."""
    route = f"route replace default {_down(port, mtu)} table {port.mark}"
    return [route] if port.carries_clients else []


def _routes(port: Port, way: str) -> dict[str, str]:
    return {cidr: f"{cidr} {way}" for cidr in port.cidrs}
