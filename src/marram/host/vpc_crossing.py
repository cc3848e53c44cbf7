"""Compiles how a packet crosses to the same VPC's router on another host.

The sender's host checks the source and judges what leaves. The receiver's judges what enters, and
learns from the packet's mark which port sent it, since an address can be borrowed.

A load balancer is answered at the host that it asked from, whatever the records say. So it reaches
the targets on a host that has not heard of its move, and it gets the answers to its clients.
"""

from collections.abc import Iterator

from marram.host.nft_text import RACK, UPLINK, by_link, chain
from marram.host.vpc_plan import PEER_MARKS, Span, VpcPlan
from marram.linux.network import nft_set


def crossing_chains(plan: VpcPlan, span: Span) -> Iterator[str]:
    """The ways in are `senders`, for what has crossed, and `tags`, for what is about to."""
    overlay = span.overlay
    # A host that was away may still run what has been deleted. What no port sent has 0.
    yield chain("senders", f"meta mark != {nft_set([0, *plan.remote_senders])} drop")
    if moving := plan.moving_tags:
        yield chain(
            "origins",
            "type filter hook prerouting priority mangle",
            *(
                f"ct state new iifname {RACK} ether saddr {overlay.mac(peer.address)} "
                f"meta mark {nft_set(moving)} ct mark set meta mark | {peer.mark}"
                for peer in span.peers
            ),
            f"ct direction reply ct mark >= {PEER_MARKS} meta mark set ct mark",
        )
    yield chain(
        "tags",
        *([f"meta mark set iifname map {_own_tags(plan, span)} return"] if plan.ports else []),
        f"iifname {UPLINK} meta mark set 0 return",
        "drop",
    )
    if span.nats:
        yield from _steering_chains(plan, span)


def _own_tags(plan: VpcPlan, span: Span) -> str:
    return nft_set(f'"{port.link}": {span.tags[id]}' for id, port in plan.ports.items())


def _steering_chains(plan: VpcPlan, span: Span) -> Iterator[str]:
    """Marks what a route table sends to a NAT gateway on another host."""
    subnets = {port.link: port.subnet_id for port in plan.ports.values()}
    yield chain(
        "steering",
        "type filter hook prerouting priority mangle - 1",
        f"ip daddr {nft_set(plan.cidrs)} accept",
        by_link("iifname", {link: f"goto steer-{id}" for link, id in subnets.items()}),
    )
    marks = {id: nat.mark for id, nat in span.nats.items()}
    for id in sorted(set(subnets.values())):
        routes = (
            f"ip daddr {route.destination} meta mark set {marks.get(route.gateway_id, 0)} accept"
            for route in plan.subnets[id].routes
        )
        yield chain(f"steer-{id}", *routes)
    yield chain(
        "steered",
        "type filter hook forward priority filter - 1",
        # As on one host, it carries no connection that an internet gateway has translated.
        f"meta mark {nft_set(marks.values())} ct status snat,dnat drop",
    )
