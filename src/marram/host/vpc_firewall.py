"""Compiles source checks, security groups, route tables and public addresses to nftables.

Only ids, numbers and canonical addresses go into the text. Names and descriptions never do.
"""

from collections.abc import Iterable, Iterator
from ipaddress import IPv4Network

from marram.cloud.ec2.records import SecurityGroupRule
from marram.host.vpc_plan import AWS_ADDRESS, METADATA_ADDRESS, Port, VpcPlan
from marram.linux.network import nft_set

UPLINK = "uplink"


def vpc_firewall(plan: VpcPlan) -> str:
    ports = list(plan.ports.values())
    return "\n".join(
        [
            *_member_sets(plan),
            *_base_chains(plan, ports),
            *(chain for port in ports for chain in _port_chains(port)),
            *_group_chains(plan),
        ]
    )


def _base_chains(plan: VpcPlan, ports: list[Port]) -> Iterator[str]:
    def by_link(side: str, chain: str) -> str:
        return f"{side} vmap " + nft_set(f'"{p.link}": goto {chain}-{p.link}' for p in ports)

    public = [port for port in ports if port.public_address]
    yield _chain(
        "sources", "type filter hook prerouting priority raw", by_link("iifname", "source")
    )
    yield _chain(
        "input",
        "type filter hook input priority filter; policy drop",
        "ct state established,related accept",
        f"iifname {UPLINK} drop",
        f"ip daddr {METADATA_ADDRESS} tcp dport 80 accept",
        f"ip daddr {AWS_ADDRESS} tcp dport 443 accept",
        *(f"ip daddr {address} th dport 53 accept" for address in plan.dns_addresses),
        "icmp type echo-request accept",
    )
    yield _chain(
        "forward",
        "type filter hook forward priority filter; policy drop",
        "ip daddr 169.254.0.0/16 drop",
        # Unlike a security group, a route table has no memory: it applies to replies as well.
        f"oifname {UPLINK} jump exits",
        "ct state vmap { established: accept, related: accept, invalid: drop }",
        f"iifname {UPLINK} ct status dnat goto deliver",
        by_link("iifname", "egress"),
    )
    yield _chain("exits", by_link("iifname", "exit"), "drop")
    yield _chain("deliver", f"oifname {UPLINK} accept", by_link("oifname", "ingress"), "drop")
    yield _chain(
        "arriving",
        "type nat hook prerouting priority dstnat",
        *(f"iifname {UPLINK} ip daddr {p.public_address} dnat to {p.address}" for p in public),
    )
    yield _chain(
        "leaving",
        "type nat hook postrouting priority srcnat",
        *(f"oifname {UPLINK} ip saddr {p.address} snat to {p.public_address}" for p in public),
    )


def _port_chains(port: Port) -> Iterator[str]:
    yield _chain(
        f"source-{port.link}",
        f"ip saddr {nft_set(port.cidrs)} accept",
        # The metadata service knows its caller by address, so the check is never off for it.
        *([] if port.checks_source else ["fib daddr type != local accept"]),
        "drop",
    )
    routes = (f"ip daddr {cidr} {'return' if live else 'drop'}" for cidr, live in port.exits)
    way_out = [f"ip saddr != {port.address} drop", *routes] if port.public_address else []
    yield _chain(f"exit-{port.link}", *way_out, "drop")
    for direction in ("egress", "ingress"):
        groups = (f"jump {direction}-{group}" for group in port.group_ids)
        yield _chain(f"{direction}-{port.link}", *groups, "drop")


def _member_sets(plan: VpcPlan) -> Iterator[str]:
    peers = {rule.peer_group_id for rules in plan.rules.values() for rule in rules}
    for group in sorted(filter(None, peers)):
        cidrs = [c for port in plan.ports.values() if group in port.group_ids for c in port.cidrs]
        elements = f"elements = {nft_set(cidrs)}" if cidrs else ""
        yield f"set {group} {{\ntype ipv4_addr; flags interval\n{elements}\n}}"


def _group_chains(plan: VpcPlan) -> Iterator[str]:
    for group, rules in plan.rules.items():
        yield _chain(f"egress-{group}", *_rules((r for r in rules if r.egress), "goto deliver"))
        yield _chain(f"ingress-{group}", *_rules((r for r in rules if not r.egress), "accept"))


def _rules(rules: Iterable[SecurityGroupRule], verdict: str) -> Iterator[str]:
    for rule in rules:
        if rule.ipv6_cidr or rule.protocol == "icmpv6":
            continue
        peer = IPv4Network(rule.cidr, strict=False) if rule.cidr else f"@{rule.peer_group_id}"
        yield f"ip {'daddr' if rule.egress else 'saddr'} {peer} {_traffic(rule)} {verdict}"


def _traffic(rule: SecurityGroupRule) -> str:
    match rule.protocol:
        case "-1":
            return ""
        case "tcp" | "udp":
            low, high = rule.from_port, rule.to_port
            return f"{rule.protocol} dport {low if low == high else f'{low}-{high}'}"
        case "icmp":
            parts = {"type": rule.from_port, "code": rule.to_port}
            named = (f"icmp {part} {value}" for part, value in parts.items() if value != -1)
            return " ".join(["ip protocol icmp", *named])
        case number:
            return f"ip protocol {int(number)}"


def _chain(name: str, *rules: str) -> str:
    return "\n".join([f"chain {name} {{", *rules, "}"])
