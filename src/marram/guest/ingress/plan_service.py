"""A Service of type LoadBalancer, as the one Member of a network load balancer."""

from marram.guest.ingress import actions
from marram.guest.ingress.annotations import Annotations, checked_cidrs
from marram.guest.ingress.limits import MOST_LISTENERS, check_count
from marram.guest.ingress.model import Balancer, Listener, Member, Shape, Subnets, TargetGroup
from marram.guest.ingress.plan_balancer import balancer_name, idle_ranges, no_ipv6
from marram.guest.ingress.problems import Problem
from marram.guest.ingress.service_ports import (
    TRAFFIC_PORT,
    backend_port,
    health_check_port,
    open_ports,
)
from marram.guest.ingress.settings import Settings
from marram.kube.objects import Object, key_of

DOMAIN = "service.beta.kubernetes.io/"
PREFIX = f"{DOMAIN}aws-load-balancer-"
ALPN_POLICIES = ("HTTP1Only", "HTTP2Only", "HTTP2Optional", "HTTP2Preferred", "None")
ADDRESSES = {"AllocationId": "eip-allocations", "PrivateIPv4Address": "private-ipv4-addresses"}
KNOWN = (
    *ADDRESSES.values(),
    "additional-resource-tags",
    "alpn-policy",
    "attributes",
    "backend-protocol",
    "cross-zone-load-balancing-enabled",
    "healthcheck-healthy-threshold",
    "healthcheck-interval",
    "healthcheck-path",
    "healthcheck-port",
    "healthcheck-protocol",
    "healthcheck-success-codes",
    "healthcheck-timeout",
    "healthcheck-unhealthy-threshold",
    "internal",
    "ip-address-type",
    "listener-attributes.",
    "manage-backend-security-group-rules",
    "name",
    "nlb-target-type",
    "proxy-protocol",
    "scheme",
    "security-groups",
    "ssl-cert",
    "ssl-negotiation-policy",
    "ssl-ports",
    "subnets",
    "target-group-attributes",
    "target-node-labels",
    "type",
)


def plan_service(service: Object, settings: Settings, warnings: list[str]) -> Member:
    said = Annotations(PREFIX, service)
    warnings += said.unsupported(KNOWN)
    warnings += no_ipv6(said.text("ip-address-type"))
    if service["spec"].get("loadBalancerIP"):
        warnings.append(f"loadBalancerIP is not supported. Use {PREFIX}eip-allocations.")
    by_number: dict[int, list[Object]] = {}
    for port in service["spec"]["ports"]:
        by_number.setdefault(port["port"], []).append(port)
    check_count("The Service", len(by_number), MOST_LISTENERS, "ports")
    cidrs = _cidrs(said, service)
    warnings += idle_ranges(said, cidrs)
    secured, listeners, groups = _secured_ports(said, service), [], []
    for number, ports in by_number.items():
        protocol = "_".join(sorted(port["protocol"] for port in ports))
        if "SCTP" in protocol:
            raise Problem(f"Port {number} is SCTP, and a load balancer takes only TCP and UDP.")
        secure = protocol == "TCP" and number in secured
        onward = "TLS" if secure and said.text("backend-protocol") == "ssl" else protocol
        groups.append(_target_group(said, service, ports, onward, settings))
        protocol = "TLS" if secure else protocol
        listener = Listener(
            port=number,
            protocol=protocol,
            default=actions.forward([(groups[-1].id, 1)]),
            certificates=said.items("ssl-cert") if secure else [],
            ssl_policy=said.text("ssl-negotiation-policy") if secure else None,
            alpn_policy=said.choice("alpn-policy", *ALPN_POLICIES) if secure else None,
            attributes=said.pairs(f"listener-attributes.{protocol}-{number}"),
            cidrs=cidrs,
        )
        listeners.append(listener)
    attributes = said.pairs("attributes")
    if (across := said.flag("cross-zone-load-balancing-enabled")) is not None:
        attributes["load_balancing.cross_zone.enabled"] = str(across).lower()
    return Member(
        source=key_of(service),
        balancer=_balancer(said),
        attributes=attributes,
        tags=said.tags("additional-resource-tags"),
        listeners=listeners,
        target_groups=groups,
    )


def _balancer(said: Annotations) -> Balancer:
    older = {True: "internal", False: "internet-facing", None: None}[said.flag("internal")]
    addresses = {member: said.items(name) for member, name in ADDRESSES.items()}
    return Balancer(
        name=balancer_name(said, "name"),
        scheme=said.choice("scheme", "internal", "internet-facing") or older,
        subnets=Subnets(names) if (names := said.items("subnets")) else None,
        addresses={member: given for member, given in addresses.items() if given} or None,
        security_groups=said.items("security-groups") or None,
        opens_nodes=said.flag("manage-backend-security-group-rules"),
    )


def _secured_ports(said: Annotations, service: Object) -> set[int]:
    if not said.items("ssl-cert"):
        return set()
    ports = service["spec"]["ports"]
    known = {str(name): port["port"] for port in ports for name in (port["port"], port.get("name"))}
    named = [name for name in said.items("ssl-ports") if name != "*"]
    if unknown := [name for name in named if name not in known]:
        raise said.problem("ssl-ports", f"the Service has no port {unknown[0]}")
    return {known[name] for name in named or known}


def _cidrs(said: Annotations, service: Object) -> list[str] | None:
    ranges = service["spec"].get("loadBalancerSourceRanges", ())
    cidrs = checked_cidrs(ranges, "loadBalancerSourceRanges")
    if cidrs is None:
        cidrs = Annotations(DOMAIN, service).cidrs("load-balancer-source-ranges")
    return [] if cidrs is None and said.text("security-group-prefix-lists") else cidrs


def _target_group(
    said: Annotations, service: Object, ports: list[Object], protocol: str, settings: Settings
) -> TargetGroup:
    """`ports` is one port, or a TCP and a UDP port of the same number."""
    implied = "ip" if said.text("type") == "nlb-ip" else settings.default_target_type
    type, number = said.choice("nlb-target-type", "instance", "ip") or implied, ports[0]["port"]
    traffic, *others = {backend_port(service, port, type) for port in ports}
    if others:
        raise Problem(f"TCP and UDP on port {number} must lead to one targetPort or nodePort.")
    attributes = said.pairs("target-group-attributes")
    if said.choice("proxy-protocol", "*"):
        attributes["proxy_protocol_v2.enabled"] = "true"
    health_check = _health_check(said, service, type)
    protocols = [port["protocol"] for port in ports]
    return TargetGroup(
        id=f"{key_of(service)}:{number}",
        source=key_of(service),
        identity={"TargetType": type, "Protocol": protocol},
        port=traffic if isinstance(traffic, int) else 1,
        health_check=health_check,
        attributes={"proxy_protocol_v2.enabled": "false"} | attributes,
        tags=said.tags("additional-resource-tags"),
        service=service["metadata"]["name"],
        service_port=number,
        node_labels=said.pairs("target-node-labels") if type == "instance" else {},
        open_ports=open_ports(protocols, traffic, health_check["HealthCheckPort"]),
    )


def _health_check(said: Annotations, service: Object, type: str) -> Shape:
    # With a Local traffic policy, kube-proxy says on this port whether the node has a pod.
    local = type == "instance" and service["spec"].get("healthCheckNodePort")
    protocol, port, path, timeout, count = (
        ("HTTP", str(local), "/healthz", 6, 2) if local else ("TCP", TRAFFIC_PORT, "/", 10, 3)
    )
    protocol = said.choice("healthcheck-protocol", "TCP", "HTTP", "HTTPS") or protocol
    check = {
        "HealthCheckProtocol": protocol,
        "HealthCheckPort": health_check_port(said, "healthcheck-port", service, type) or port,
        "HealthCheckIntervalSeconds": said.number("healthcheck-interval", 5, 300) or 10,
        "HealthCheckTimeoutSeconds": said.number("healthcheck-timeout", 2, 120) or timeout,
        "HealthyThresholdCount": said.number("healthcheck-healthy-threshold", 2, 10) or count,
        "UnhealthyThresholdCount": said.number("healthcheck-unhealthy-threshold", 2, 10) or count,
    }
    if protocol == "TCP":
        return check
    codes = ",".join(said.items("healthcheck-success-codes")) or "200-399"
    path = said.text("healthcheck-path") or path
    return check | {"HealthCheckPath": path, "Matcher": {"HttpCode": codes}}
