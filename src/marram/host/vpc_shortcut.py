"""Lets a busy TCP connection between hosts skip a router's routing, tracking and filtering.

A packet that the firewall has accepted is noted by its sender, addresses and ports, and for half a
second its like go straight from link to link. The kernel's flowtable would do as much, but it
drops the sender's tag, and not every kernel has it.
"""

from collections.abc import Iterator

import structlog

from marram.host.nft_text import RACK, chain
from marram.host.vpc_plan import Port, Span, VpcPlan
from marram.linux import network
from marram.linux.commands import CommandFailed
from marram.linux.network import nft_set
from marram.linux.vxlan import LARGEST_TAG

log = structlog.get_logger()

TABLE = "marram-shortcut"
BUSY_PACKETS = 100
IDLE_SECONDS = 5 * 24 * 3600
"""As for any established connection."""
FLOW = "meta mark . ip saddr . ip daddr . tcp sport . tcp dport"
TAGGED = f"meta mark 1-{LARGEST_TAG}"
SYSCTLS = {
    "netfilter/nf_conntrack_acct": 1,
    # Tracking misses most sequence numbers, and so would drop resets and forget idle connections.
    "netfilter/nf_conntrack_tcp_ignore_invalid_rst": 1,
    "netfilter/nf_conntrack_tcp_timeout_unacknowledged": IDLE_SECONDS,
    "netfilter/nf_conntrack_tcp_be_liberal": 1,
}


def renew(plan: VpcPlan, span: Span) -> None:
    """Forgets every connection. Call it in the router, after its rules or its links change."""
    present = network.links()
    plugged = {span.tags[id]: port for id, port in plan.ports.items() if port.link in present}
    try:
        network.set_sysctls(SYSCTLS)
        network.replace_table(TABLE, "\n".join(_forwarding(plugged, span)), "netdev")
        network.replace_table(TABLE, _copying(plan))
    except (CommandFailed, FileNotFoundError) as failure:
        log.warning("the shortcut between hosts is off", reason=str(failure))
        network.delete_table(TABLE)


def _copying(plan: VpcPlan) -> str:
    """Only a netdev table can send from link to link. Tables share no sets, so it gets a copy."""
    busy = f"meta l4proto tcp ct state established ct packets > {BUSY_PACKETS}"
    # What is steered or translated must go on passing through the firewall.
    direct = f"ip daddr {nft_set(plan.cidrs)} ct mark 0 ct status ! snat,dnat"
    copying = f"{TAGGED} {busy} {direct} dup to 127.0.0.1 device lo"
    return chain("copying", "type filter hook forward priority filter + 1", copying)


def _forwarding(plugged: dict[int, Port], span: Span) -> Iterator[str]:
    def hooked(name: str, link: str, *rules: str) -> str:
        return chain(name, f"type filter hook ingress device {link} priority filter", *rules)

    ways = {port: f'"{port.link}"' for port in plugged.values()}
    ways |= dict.fromkeys(span.ports.values(), RACK)
    holders = [f"{cidr}: goto to-{port.link}" for port in ways for cidr in port.cidrs]
    elements = f"elements = {nft_set(holders)}" if holders else ""
    yield f"set flows {{ typeof {FLOW}; flags dynamic,timeout; timeout 500ms; }}"
    yield f"map holders {{\ntype ipv4_addr : verdict; flags interval\n{elements}\n}}"
    for port, link in ways.items():
        yield chain(f"to-{port.link}", f"fwd ip to {port.address} device {link}", "drop")
    yield hooked("noting", "lo", f"{TAGGED} add @flows {{ {FLOW} }} drop")
    # Tracking must see a connection end, and reassembly must see every fragment.
    plain = "tcp flags & (syn | fin | rst) == 0 ip frag-off & 0x3fff == 0"
    taking = f"{FLOW} @flows {plain} ip daddr vmap @holders"
    yield hooked("arriving", RACK, taking)
    for tag, port in plugged.items():
        tagging = f"meta mark set {tag} {taking}"
        yield hooked(f"from-{port.link}", ways[port], tagging, "meta mark set 0")
