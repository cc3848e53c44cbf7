"""A load balancer's network namespace, with a link for each of its interfaces.

A network load balancer also forwards packets here, with the client's address on them. The router
sends the targets' answers back this way, and an answer leaves by the link that its client used.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from marram.host.balancer_plan import BalancerPlan, Passage
from marram.host.nft_text import chain
from marram.host.vpc_plan import Port
from marram.linux import network
from marram.linux.balancing import Health, Server, serving, shunned
from marram.linux.conntrack import Translation, forget_translations
from marram.linux.namespaces import Namespace

OWN_TABLE = 1
"""Delivers to HAProxy the answers to what it sent under a client's address."""

SYSCTLS = {
    "ipv4/ip_unprivileged_port_start": 0,
    "ipv4/conf/all/rp_filter": 0,
    "ipv4/conf/default/rp_filter": 0,
    "ipv4/conf/all/send_redirects": 0,
    "ipv4/conf/default/send_redirects": 0,
    "ipv4/tcp_tw_reuse": 1,
}


@dataclass(frozen=True)
class Forwarding:
    table: str
    idle_seconds: int
    flows: frozenset[Translation]
    """Where UDP may go. A flow has no end of its own, and would stay with a dead target."""
    cut_now: frozenset[Translation]
    cut_if_removed: Mapping[Translation, tuple[str, str]]
    """With the ids of the pool and the server."""
    pools: Mapping[str, frozenset[str]]
    """The ids of each one's servers."""

    def cut_since(self, previous: "Forwarding | None") -> set[Translation]:
        """The connections of a whole pool that no listener leads to any more are left to end."""
        return set(self.cut_now) | {
            translation
            for translation, (pool, id) in (previous.cut_if_removed if previous else {}).items()
            if pool in self.pools and id not in self.pools[pool]
        }


def prepare_namespace(namespace: Namespace) -> None:
    if not namespace.exists():
        namespace.create()
    with namespace.entered():
        network.disable_ipv6()
        network.set_sysctls(SYSCTLS)


def wired_links(namespace: Namespace) -> set[str]:
    """A link's own table is the last thing that it gets."""
    with namespace.entered():
        routes = network.ip_query("route", "show", "table", "all", "exact", "0.0.0.0/0")
    return {route["dev"] for route in routes if "table" in route}


def route_by_source(namespace: Namespace, ports: Sequence[Port]) -> None:
    """Connections to targets start from the first port."""
    with namespace.entered():
        network.sync_rules(
            {OWN_TABLE: [f"fwmark {OWN_TABLE}"]}
            | {port.mark: [f"from {port.address}", f"fwmark {port.mark}"] for port in ports}
        )
        network.ip(
            f"route replace {_way_out(ports[0])}",
            f"route replace local default dev lo table {OWN_TABLE}",
            *(f"route replace {_way_out(port)} table {port.mark}" for port in ports),
        )


def plan_forwarding(
    plan: BalancerPlan, ports: Sequence[Port], health: Mapping[str, Health]
) -> Forwarding:
    pools = plan.orders["pools"]
    rules, addresses = [], set()
    flows: set[Translation] = set()
    cut_now: set[Translation] = set()
    cut_if_removed: dict[Translation, tuple[str, str]] = {}
    for passage in plan.passages:
        pool = pools[passage.pool]
        ends = {
            id: (passage.protocol, passage.port, s["address"], s["port"])
            for id, s in pool["servers"].items()
        }
        unhealthy = {ends[id] for id in shunned(pool, health)}
        if passage.protocol == "udp":
            flows |= set(ends.values()) - unhealthy
        else:
            if pool["cuts_unhealthy"]:
                cut_now |= unhealthy
            if pool["cuts_removed"]:
                cut_if_removed |= {end: (passage.pool, id) for id, end in ends.items()}
        if servers := [pool["servers"][id] for id in serving(pool, health)]:
            rules.append(_translation(passage, servers))
            addresses |= {server["address"] for server in servers}
    return Forwarding(
        table="\n".join(_chains(ports, rules, addresses)),
        idle_seconds=plan.idle_seconds,
        flows=frozenset(flows),
        cut_now=frozenset(cut_now),
        cut_if_removed=cut_if_removed,
        pools={name: frozenset(pool["servers"]) for name, pool in pools.items()},
    )


def forward(namespace: Namespace, forwarding: Forwarding, previous: Forwarding | None) -> None:
    cut = forwarding.cut_since(previous)

    def is_doomed(translation: Translation) -> bool:
        udp = translation[0] == "udp"
        return translation not in forwarding.flows if udp else translation in cut

    with namespace.entered():
        network.replace_table("marram", forwarding.table)
        network.set_sysctls(
            {
                "ipv4/ip_forward": 1,
                # A connection that was forgotten is reset, and not given to another target.
                "netfilter/nf_conntrack_tcp_loose": 0,
                "netfilter/nf_conntrack_tcp_timeout_established": forwarding.idle_seconds,
            }
        )
        if cut or previous is None or previous.flows - forwarding.flows:
            forget_translations(is_doomed)


def _way_out(port: Port) -> str:
    return f"default via {port.gateway} dev {port.link} onlink"


def _translation(passage: Passage, servers: list[Server]) -> str:
    count = len(servers)
    choice = f"jhash ip saddr mod {count} seed 0" if passage.sticky else f"numgen inc mod {count}"
    cases = (f"{n}: {server['address']} . {server['port']}" for n, server in enumerate(servers))
    target = f"{choice} map {network.nft_set(cases)}"
    return f"{passage.protocol} dport {passage.port} dnat ip addr . port to {target}"


def _chains(ports: Sequence[Port], translations: list[str], targets: set[str]) -> Iterator[str]:
    yield chain(
        "marks",
        "type filter hook prerouting priority mangle",
        *(f'ct state new iifname "{port.link}" ct mark set {port.mark}' for port in ports),
        "ct direction reply meta mark set ct mark",
    )
    yield chain(
        "borrowed",
        "type filter hook output priority mangle",
        f"ct state new ip saddr != {network.nft_set(port.address for port in ports)} "
        f"ct mark set {OWN_TABLE}",
    )
    # A flow that had no target would be remembered so, for as long as its client kept sending.
    yield chain("input", "type filter hook input priority filter", "meta l4proto udp drop")
    yield chain("arriving", "type nat hook prerouting priority dstnat", *translations)
    # A target that is its own client would answer itself, and not through here.
    loops = network.nft_set(f"{address} . {address}" for address in sorted(targets))
    yield chain(
        "leaving",
        "type nat hook postrouting priority srcnat",
        f"ip saddr . ip daddr {loops} masquerade" if targets else "",
    )
    yield chain(
        "forward", "type filter hook forward priority filter; policy drop", "ct status dnat accept"
    )
