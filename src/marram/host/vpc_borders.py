"""Compiles what lies outside an interface: network ACLs, route tables and gateways.

Unlike a security group, none of it trusts a connection: every packet is judged, replies too. Each
chain either drops the packet or returns.
"""

from collections.abc import Iterable, Iterator

from marram.cloud.ec2.records import AclEntry
from marram.host.nft_text import RACK, UPLINK, by_link, chain, is_ipv4, matching
from marram.host.vpc_plan import PEER_MARKS, Nat, Port, VpcPlan
from marram.linux.network import nft_set
from marram.linux.vxlan import LARGEST_TAG


def border_chains(plan: VpcPlan) -> Iterator[str]:
    """The way in is the chain `borders`, for the forward hook."""

    def by_subnet(side: str, verdict: str, ports: Iterable[Port]) -> str:
        return by_link(side, {port.link: f"{verdict}-{port.subnet_id}" for port in ports})

    yield chain(
        "borders",
        by_subnet("iifname", "jump leave", _filtered_ports(plan, egress=True)),
        by_subnet("oifname", "jump enter", _filtered_ports(plan, egress=False)),
        f"oifname {UPLINK} goto exits",
        *(
            f"ct direction reply ct reply ip daddr {nat.public_address} goto cross-{id}"
            for id, nat in plan.nats.items()
        ),
    )
    own_exits = by_subnet("iifname", "goto routes", plan.ports.values())
    yield chain("exits", own_exits, *_remote_exits(plan), "drop")
    yield from _acl_chains(plan)
    yield from _subnet_chains(plan)
    yield from _internet_gateway_chains(plan)
    for mark, (id, nat) in enumerate(plan.nats.items(), 1):
        yield from _nat_chains(plan, id, nat, mark)
    yield from _translation_chains(plan)


def _filtered_ports(plan: VpcPlan, *, egress: bool) -> Iterator[Port]:
    """Most ACLs begin by allowing everything, and then no packet need pass through them."""
    for port in plan.ports.values():
        entries = _entries(plan, plan.subnets[port.subnet_id].acl_id, egress)
        if [(e.allow, e.protocol, e.cidr) for e in entries[:1]] != [(True, "-1", "0.0.0.0/0")]:
            yield port


def _entries(plan: VpcPlan, acl_id: str, egress: bool) -> list[AclEntry]:
    return [entry for entry in plan.acls[acl_id] if entry.egress == egress and is_ipv4(entry)]


def _remote_exits(plan: VpcPlan) -> Iterator[str]:
    """Other hosts' ports leave by this host's NAT gateways."""
    for id in plan.subnets:
        if tags := plan.remote_tags(id):
            yield f"iifname {RACK} meta mark {nft_set(tags)} goto routes-{id}"


def _acl_chains(plan: VpcPlan) -> Iterator[str]:
    for id in plan.acls:
        for direction, egress in (("egress", True), ("ingress", False)):
            rules = (
                f"{matching(entry, str(entry.cidr))} {'return' if entry.allow else 'drop'}"
                for entry in _entries(plan, id, egress)
            )
            yield chain(f"{direction}-{id}", *rules, "drop")


def _subnet_chains(plan: VpcPlan) -> Iterator[str]:
    gateways: dict[str | None, str] = {
        plan.internet_gateway_id: "goto internet",
        **{id: f"goto through-{id}" for id in plan.nats},
    }
    for id, subnet in plan.subnets.items():
        # By link and not by address, which an interface with no source check can choose.
        links = [f'"{port.link}"' for port in plan.ports.values() if port.subnet_id == id]
        if links:
            inside = nft_set(links)
            leaving = f"oifname != {inside} goto egress-{subnet.acl_id}"
            entering = f"iifname != {inside} goto ingress-{subnet.acl_id}"
            yield chain(f"leave-{id}", *_to_remote_neighbours(plan, id), leaving)
            yield chain(f"enter-{id}", *_from_remote_neighbours(plan, id), entering)
        routes = (
            f"ip daddr {route.destination} {gateways.get(route.gateway_id, 'drop')}"
            for route in subnet.routes
        )
        yield chain(f"routes-{id}", *routes, "drop")


def _to_remote_neighbours(plan: VpcPlan, id: str) -> Iterator[str]:
    """A subnet's ACL spares what goes to its own ports on other hosts."""
    if hops := [port.address for port in plan.remote_ports.values() if port.subnet_id == id]:
        yield f"oifname {RACK} rt ip nexthop {nft_set(hops)} return"
    if tags := plan.remote_tags(id):
        answers = f"meta mark >= {PEER_MARKS} meta mark & {LARGEST_TAG} == {nft_set(tags)}"
        yield f"oifname {RACK} {answers} return"


def _from_remote_neighbours(plan: VpcPlan, id: str) -> Iterator[str]:
    if tags := plan.remote_tags(id):
        yield f"iifname {RACK} meta mark {nft_set(tags)} return"
        # A target's answer has lost its tag for the mark that leads it to its load balancer.
        yield f"iifname {RACK} meta mark > {LARGEST_TAG} ip saddr {plan.subnets[id].cidr} return"


def _internet_gateway_chains(plan: VpcPlan) -> Iterator[str]:
    public = {port: port.public_address for port in plan.ports.values() if port.public_address}
    ways = {port.link: f"goto exit-{port.link}" for port in public}
    yield chain("internet", by_link("iifname", ways), "drop")
    for port, address in public.items():
        yield chain(f"exit-{port.link}", f"ip saddr != {port.address} drop", _only_as(address))


def _nat_chains(plan: VpcPlan, id: str, nat: Nat, mark: int) -> Iterator[str]:
    subnet = plan.subnets[nat.subnet_id]
    # Whichever way it goes, a packet enters the gateway's subnet and then leaves it.
    yield chain(f"cross-{id}", f"jump ingress-{subnet.acl_id}", f"goto egress-{subnet.acl_id}")
    routes = (
        f"ip daddr {route.destination} "
        + ("return" if route.gateway_id == plan.internet_gateway_id else "drop")
        for route in subnet.routes
    )
    yield chain(
        f"through-{id}",
        # It carries no answer to a connection that came in by an internet gateway.
        "ct status dnat drop",
        _only_as(nat.public_address),
        f"jump cross-{id}",
        f"meta mark set {mark}",
        *routes,
        "drop",
    )


def _translation_chains(plan: VpcPlan) -> Iterator[str]:
    public = [port for port in plan.ports.values() if port.public_address]
    yield chain(
        "arriving",
        "type nat hook prerouting priority dstnat",
        *(f"iifname {UPLINK} ip daddr {p.public_address} dnat to {p.address}" for p in public),
    )
    yield chain(
        "leaving",
        "type nat hook postrouting priority srcnat",
        *(
            f"oifname {UPLINK} meta mark {mark} snat to {nat.public_address}"
            for mark, nat in enumerate(plan.nats.values(), 1)
        ),
        *(f"oifname {UPLINK} ip saddr {p.address} snat to {p.public_address}" for p in public),
    )


def _only_as(address: str) -> str:
    """A connection keeps its first translation, so it ends when its route turns to another."""
    return f"ct direction original ct status confirmed ct reply ip daddr != {address} drop"
