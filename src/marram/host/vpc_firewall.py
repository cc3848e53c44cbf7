"""Compiles a router's one nftables table: source checks and security groups, within its borders."""

from collections.abc import Iterable, Iterator

from marram.cloud.ec2.records import SecurityGroupRule
from marram.host.nft_text import RACK, UPLINK, by_link, chain, is_ipv4, matching
from marram.host.vpc_borders import border_chains
from marram.host.vpc_crossing import crossing_chains
from marram.host.vpc_plan import AWS_ADDRESS, METADATA_ADDRESS, Port, VpcPlan
from marram.linux import vxlan
from marram.linux.network import nft_set


def vpc_firewall(plan: VpcPlan) -> str:
    return "\n".join(
        [
            *_member_sets(plan),
            *_base_chains(plan),
            *border_chains(plan),
            *(crossing_chains(plan, plan.span) if plan.span else ()),
            *(each for port in plan.ports.values() for each in _port_chains(port)),
            *_group_chains(plan),
        ]
    )


def _base_chains(plan: VpcPlan) -> Iterator[str]:
    def by_port(side: str, name: str) -> str:
        return by_link(side, {p.link: f"goto {name}-{p.link}" for p in plan.ports.values()})

    # Every packet pays for each hook and each rule on its way, so one look-up sorts them by link.
    sources = {port.link: f"goto source-{port.link}" for port in plan.ports.values()}
    sources |= {UPLINK: "goto from-uplink"} | ({vxlan.LINK: "goto senders"} if plan.span else {})
    yield chain("sources", "type filter hook prerouting priority raw", by_link("iifname", sources))
    yield chain(
        "from-uplink",
        # A site's other networks may overlap the VPC, and must not pass for it. Their routers may
        # still say that a packet was too large, which passes only for a connection that is known.
        "icmp type { destination-unreachable, time-exceeded } accept",
        *(f"ip saddr {cidr} drop" for cidr in plan.cidrs),
    )
    if carriers := [port for port in plan.ports.values() if port.carries_clients]:
        yield chain(
            "returns",
            "type filter hook prerouting priority mangle",
            *(
                f'ct state new iifname "{p.link}" ip saddr != {p.address} ct mark set {p.mark}'
                for p in carriers
            ),
            "ct direction reply ct mark != 0 meta mark set ct mark",
        )
    yield chain(
        "input",
        "type filter hook input priority filter; policy drop",
        "ct state established,related accept",
        f"iifname {{ {UPLINK}, {RACK} }} drop",
        f"ip daddr {METADATA_ADDRESS} tcp dport 80 accept",
        f"ip daddr {AWS_ADDRESS} tcp dport 443 accept",
        *(f"ip daddr {address} th dport 53 accept" for address in plan.dns_addresses),
        "icmp type echo-request accept",
    )
    yield chain(
        "forward",
        "type filter hook forward priority filter; policy drop",
        "ip daddr 169.254.0.0/16 drop",
        "jump borders",
        *([plan.span.overlay.clamp, f"oifname {RACK} jump tags"] if plan.span else []),
        "ct state established,related accept",
        "ct state invalid drop",
        f"iifname {UPLINK} ct status dnat goto deliver",
        f"iifname {RACK} goto deliver",
        by_port("iifname", "egress"),
    )
    onward = f"oifname {{ {UPLINK}, {RACK} }} accept"
    yield chain("deliver", onward, by_port("oifname", "ingress"), "drop")


def _carriers(plan: VpcPlan) -> dict[str, Port]:
    """Network load balancers' ports, by what matches the packets that each sends."""
    ports = {f'iifname "{port.link}"': port for port in plan.ports.values()}
    ports |= {f"iifname {RACK} meta mark {tag}": port for tag, port in plan.remote_senders.items()}
    return {sent_by: port for sent_by, port in ports.items() if port.carries_clients}


def _port_chains(port: Port) -> Iterator[str]:
    yield chain(
        f"source-{port.link}",
        f"ip saddr {nft_set(port.cidrs)} accept",
        # The metadata service knows its caller by address, so the check is never off for it.
        *([] if port.checks_source else ["fib daddr type != local accept"]),
        "drop",
    )
    unfiltered = port.carries_clients and not port.group_ids
    for direction, allow in (("egress", "goto deliver"), ("ingress", "accept")):
        groups = (f"jump {direction}-{group}" for group in port.group_ids)
        yield chain(f"{direction}-{port.link}", *groups, allow if unfiltered else "drop")


def _member_sets(plan: VpcPlan) -> Iterator[str]:
    peers = {rule.peer_group_id for rules in plan.rules.values() for rule in rules}
    ports = plan.all_ports.values()
    for group in sorted(filter(None, peers)):
        cidrs = [c for port in ports if group in port.group_ids for c in port.cidrs]
        elements = f"elements = {nft_set(cidrs)}" if cidrs else ""
        yield f"set {group} {{\ntype ipv4_addr; flags interval\n{elements}\n}}"


def _group_chains(plan: VpcPlan) -> Iterator[str]:
    carriers = _carriers(plan)
    for group, rules in plan.rules.items():
        yield chain(f"egress-{group}", *_rules((r for r in rules if r.egress), "goto deliver"))
        yield chain(
            f"ingress-{group}",
            *_rules((r for r in rules if not r.egress), "accept"),
            *_through_balancers(carriers, rules),
        )


def _through_balancers(
    carriers: dict[str, Port], rules: Iterable[SecurityGroupRule]
) -> Iterator[str]:
    """To admit a network load balancer's group is to admit its clients, whatever their address."""
    for rule in (rule for rule in rules if not rule.egress and is_ipv4(rule)):
        for sent_by, port in carriers.items():
            if rule.peer_group_id in port.group_ids:
                yield f"{sent_by} {matching(rule, '0.0.0.0/0')} accept"


def _rules(rules: Iterable[SecurityGroupRule], verdict: str) -> Iterator[str]:
    for rule in filter(is_ipv4, rules):
        yield f"{matching(rule, rule.cidr or f'@{rule.peer_group_id}')} {verdict}"
