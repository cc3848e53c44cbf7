"""The network load balancer of a plain Service, which leads to its node ports."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import msgspec

from marram.cloud.acm.certificates import find_certificate
from marram.cloud.ec2.instances import instance_state
from marram.cloud.ec2.records import (
    Instance,
    NetworkInterface,
    SecurityGroup,
    SecurityGroupRule,
    Vpc,
)
from marram.cloud.ec2.security_groups import draft_rule, has_rule_like, new_group, put_rule
from marram.cloud.eks.nodes import Node
from marram.cloud.eks.records import Cluster
from marram.cloud.eks.service_subnets import CLUSTER_TAG, subnets_for
from marram.cloud.eks.services import BalancedService, ServicePort
from marram.cloud.elb.balancers import Placement, new_balancer, set_subnets
from marram.cloud.elb.listeners import delete_listener, new_listener, put_listener
from marram.cloud.elb.names import derived_name
from marram.cloud.elb.records import UDP_PROTOCOLS, HealthCheck, LoadBalancer, Protocol, TargetGroup
from marram.cloud.elb.routing import listeners_of, rules_forwarding_to, rules_of
from marram.cloud.elb.rules import forward_to
from marram.cloud.elb.target_groups import delete_target_group, new_target_group
from marram.cloud.elb.targets import set_targets
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown


@dataclass(frozen=True)
class _Path:
    """One listener, and the node port behind it."""

    protocol: Protocol
    port: int
    node_port: int
    certificate_id: str | None
    onward_tls: bool


def balance(tx: Transaction, service: BalancedService) -> LoadBalancer:
    """Makes or mends all of it. An AwsError says why the Service cannot have it."""
    if service.fault:
        raise _invalid(service.fault)
    cluster = tx.require(Cluster, service.cluster_id)
    vpc, paths = tx.require(Vpc, cluster.vpc_id), _paths(tx, service)
    name = derived_name(service.namespace, service.name, service.id)
    tags = {
        CLUSTER_TAG + cluster.name: "owned",
        "kubernetes.io/service-name": f"{service.namespace}/{service.name}",
    }
    group = tx.find(SecurityGroup, owner=service.key) or new_group(
        tx, vpc, name, "Made by EKS for a Service's load balancer.", tags=tags, owner=service.key
    )
    balancer = balancer_of_service(tx, service)
    in_use = [each.subnet_id for each in balancer.attachments] if balancer else []
    placements = [Placement(subnet) for subnet in subnets_for(tx, cluster, service, in_use)]
    if balancer:
        balancer = set_subnets(tx, balancer, placements)
    else:
        balancer = new_balancer(
            tx,
            name,
            "network",
            "internal" if service.internal else "internet-facing",
            placements,
            [group.id],
            tags=tags,
            owner=service.key,
        )
    nodes = _nodes(tx, cluster)
    groups = {path: _target_group(tx, vpc, service, path, tags) for path in paths}
    _set_listeners(tx, balancer, groups)
    for target_group in tx.all(TargetGroup, owner=service.key, deleting=False):
        if rules_forwarding_to(tx, target_group):
            set_targets(tx, target_group, [(node.id, target_group.port) for node in nodes])
        else:
            delete_target_group(tx, target_group)
    _set_rules(tx, service, list(_rules(service, group, _node_groups(tx, cluster, nodes))))
    return balancer


def balancer_of_service(tx: Transaction, service: BalancedService) -> LoadBalancer | None:
    return tx.find(LoadBalancer, owner=service.key, deleting=False)


def close_rules(tx: Transaction, service: BalancedService) -> None:
    """The rules in the nodes' groups are not the Service's own, so the collector leaves them."""
    _set_rules(tx, service, [])


def _paths(tx: Transaction, service: BalancedService) -> list[_Path]:
    paths: dict[int, _Path] = {}
    for port in service.ports:
        if port.protocol not in ("TCP", "UDP"):
            raise _invalid(f"Port {port.port} is {port.protocol}, and must be TCP or UDP.")
        if not port.node_port:
            raise _invalid(f"Port {port.port} has no node port, which its load balancer needs.")
        certificate_id = _certificate_id(tx, service, port)
        protocol = "TLS" if certificate_id else cast(Protocol, port.protocol)
        path = _Path(protocol, port.port, port.node_port, certificate_id, port.onward_tls)
        if twin := paths.get(port.port):
            if twin.node_port != port.node_port or twin.certificate_id or certificate_id:
                raise _invalid(f"TCP and UDP on port {port.port} need one node port, and no TLS.")
            path = replace(path, protocol="TCP_UDP")
        paths[port.port] = path
    return list(paths.values())


def _certificate_id(tx: Transaction, service: BalancedService, port: ServicePort) -> str | None:
    if port.certificate_arn is None:
        return None
    if found := find_certificate(tx, service.account, service.region, port.certificate_arn):
        return found.id
    raise _invalid(f"There is no certificate {shown(port.certificate_arn)}.")


def _nodes(tx: Transaction, cluster: Cluster) -> list[Instance]:
    """Anyone in a cluster can write a providerID, so each is checked to be in its VPC."""
    nodes = tx.all(Node, cluster_id=cluster.id)
    instances = (tx.get(Instance, node.instance_id) for node in nodes if node.takes_traffic)
    return [
        instance
        for instance in instances
        if instance and instance_state(tx, instance) == "running"
        if tx.require(NetworkInterface, instance.interface_id).vpc_id == cluster.vpc_id
    ]


def _target_group(
    tx: Transaction, vpc: Vpc, service: BalancedService, path: _Path, tags: dict[str, str]
) -> TargetGroup:
    protocol = "TCP" if path.protocol == "TLS" and not path.onward_tls else path.protocol
    settings = (service.id, protocol, path.port, path.node_port, service.health_port)
    name = derived_name(service.namespace, service.name, repr(settings))
    check = HealthCheck(
        protocol="HTTP",
        port=service.health_port,
        path="/healthz",
        matcher="200",
        interval_seconds=5,
        timeout_seconds=4,
        healthy_threshold=2,
    )
    group = tx.find(TargetGroup, owner=service.key, name=name, deleting=False) or new_target_group(
        tx, vpc, name, protocol, path.node_port, health_check=check, tags=tags, owner=service.key
    )
    keeps = service.keeps_client_address or protocol in UDP_PROTOCOLS
    attributes = msgspec.structs.replace(group.attributes, preserve_client_ip=keeps)
    return tx.update(group, attributes=attributes)


def _set_listeners(
    tx: Transaction, balancer: LoadBalancer, groups: dict[_Path, TargetGroup]
) -> None:
    missing = {(path.protocol, path.port, group.id): path for path, group in groups.items()}
    for listener in listeners_of(tx, balancer):
        ids = rules_of(tx, listener)[-1].target_group_ids
        if path := missing.pop((listener.protocol, listener.port, "".join(ids)), None):
            certified = {"default_certificate_id": path.certificate_id}
            put_listener(tx, msgspec.structs.replace(listener, **certified))
        else:
            delete_listener(tx, listener)
    for path in missing.values():
        action = forward_to(groups[path])
        new_listener(
            tx,
            balancer,
            path.protocol,
            path.port,
            action,
            default_certificate_id=path.certificate_id,
        )


def _node_groups(tx: Transaction, cluster: Cluster, nodes: list[Instance]) -> list[SecurityGroup]:
    """One of each node's groups: that which is tagged for the cluster, if any is."""
    chosen = {cluster.security_group_id}
    for node in nodes:
        ids = tx.require(NetworkInterface, node.interface_id).group_ids
        tagged = (
            id for id in ids if CLUSTER_TAG + cluster.name in tx.require(SecurityGroup, id).tags
        )
        chosen.add(next(tagged, ids[0]))
    return [tx.require(SecurityGroup, id) for id in sorted(chosen)]


def _rules(
    service: BalancedService, own: SecurityGroup, node_groups: list[SecurityGroup]
) -> Iterator[SecurityGroupRule]:
    def opening(group: SecurityGroup, protocol: str, port: int, peer: str) -> SecurityGroupRule:
        return draft_rule(
            group,
            egress=False,
            protocol=protocol.lower(),
            from_port=port,
            to_port=port,
            cidr=None if peer == own.id else peer,
            peer_group_id=peer if peer == own.id else None,
            description=_mark(service),
        )

    for port in service.ports:
        for cidr in service.source_ranges:
            yield opening(own, port.protocol, port.port, cidr)
    for group in node_groups:
        yield opening(group, "TCP", service.health_port, own.id)
        for port in service.ports:
            yield opening(group, port.protocol, port.node_port, own.id)


def _set_rules(tx: Transaction, service: BalancedService, wanted: list[SecurityGroupRule]) -> None:
    def effect(rule: SecurityGroupRule) -> tuple[object, ...]:
        return rule.group_id, rule.protocol, rule.from_port, rule.cidr, rule.peer_group_id

    effects = set(map(effect, wanted))
    present = tx.all(SecurityGroupRule, account=service.account, description=_mark(service))
    for rule in present:
        if effect(rule) not in effects:
            tx.delete(rule)
    effects -= set(map(effect, present))
    for rule in wanted:
        if effect(rule) in effects and not has_rule_like(tx, rule):
            put_rule(tx, rule)


def _mark(service: BalancedService) -> str:
    return f"Service {service.namespace}/{service.name} ({service.id})"


def _invalid(message: str) -> AwsError:
    return AwsError("ValidationError", message)
