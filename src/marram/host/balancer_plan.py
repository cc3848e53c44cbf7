"""What a load balancer should do, worked out from the records with no side effect."""

from dataclasses import dataclass

from marram.cloud.acm.certificates import Certificate
from marram.cloud.elb.records import Listener, ListenerAttributes, LoadBalancer, TargetGroup
from marram.cloud.elb.routing import groups_of, listeners_of, rules_of, targets_in_use
from marram.cloud.transaction import Transaction
from marram.host.balancer_listeners import http_listener, preamble, tcp_listener
from marram.host.balancer_pools import pool_of
from marram.host.balancer_text import Files
from marram.linux.balancing import Orders


@dataclass(frozen=True)
class Passage:
    """A port whose packets the kernel hands to targets, with the client's address on them."""

    protocol: str
    port: int
    pool: str
    sticky: bool


@dataclass(frozen=True)
class BalancerPlan:
    orders: Orders
    passages: tuple[Passage, ...]
    idle_seconds: int
    """The longest that any TCP connection may be silent."""


def plan_balancer(tx: Transaction, balancer: LoadBalancer) -> BalancerPlan:
    files, attributes = Files(), balancer.attributes
    sections = [preamble(attributes)]
    passages: list[Passage] = []
    listeners = listeners_of(tx, balancer)
    ports = []
    for listener in listeners:
        rules = rules_of(tx, listener)
        certificates = [tx.require(Certificate, id) for id in listener.certificate_ids]
        if balancer.type == "application":
            sections.append(http_listener(listener, rules, certificates, attributes, files))
            ports.append(listener.port)
            continue
        group = tx.require(TargetGroup, rules[-1].target_group_ids[0])
        passed = _passed_protocols(listener, group)
        passages += (Passage(p, listener.port, group.id, group.attributes.sticky) for p in passed)
        if listener.protocol != "UDP" and "tcp" not in passed:
            sections.append(tcp_listener(listener, group.id, certificates, files))
            ports.append(listener.port)
    # In HAProxy, each listener's own limit holds on the client's side.
    idle = max(
        (each.attributes.tcp_idle_timeout_seconds for each in listeners if each.protocol != "UDP"),
        default=ListenerAttributes().tcp_idle_timeout_seconds,
    )
    pools = {
        group.id: pool_of(group, targets_in_use(tx, balancer, group), idle, files)
        for group in groups_of(tx, balancer)
    }
    orders = Orders(configuration="\n".join(sections), ports=ports, files=dict(files), pools=pools)
    return BalancerPlan(orders, tuple(passages), idle)


def _passed_protocols(listener: Listener, group: TargetGroup) -> list[str]:
    """TCP goes through HAProxy if its bytes must change, or if its source should."""
    protocols = listener.protocol.lower().split("_")
    untouched = group.attributes.preserve_client_ip and not group.attributes.proxy_protocol_v2
    return [each for each in protocols if each == "udp" or (each == "tcp" and untouched)]
