"""An Ingress, with its class's parameters and its Services, as a Member."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from marram.guest.ingress import actions
from marram.guest.ingress.annotations import MOST_PORT, Annotations, checked_cidrs, checked_tags
from marram.guest.ingress.limits import MOST_LISTENERS, MOST_RULES, check_count
from marram.guest.ingress.model import Balancer, Listener, Member, Pairs, Rule, Subnets
from marram.guest.ingress.plan_actions import rule_conditions
from marram.guest.ingress.plan_backends import BACKEND_ANNOTATIONS, PREFIX, Backends
from marram.guest.ingress.plan_balancer import balancer_name, idle_ranges, no_ipv6
from marram.guest.ingress.problems import Problem
from marram.guest.ingress.settings import Settings
from marram.kube.objects import Object, key_of
from marram.wire.errors import shown

KNOWN = (
    *BACKEND_ANNOTATIONS,
    "actions.",
    "certificate-arn",
    "conditions.",
    "group.name",
    "group.order",
    "inbound-cidrs",
    "ip-address-type",
    "listen-ports",
    "listener-attributes.",
    "load-balancer-attributes",
    "load-balancer-name",
    "manage-backend-security-group-rules",
    "mutual-authentication",
    "scheme",
    "security-groups",
    "ssl-policy",
    "ssl-redirect",
    "subnets",
)


class _MutualAuthentication(Struct):
    port: int
    mode: str = "off"


def plan_ingress(
    ingress: Object,
    params: Object,
    services: Mapping[str, Object],
    settings: Settings,
    warnings: list[str],
) -> Member:
    """`params` is the spec of its IngressClassParams, which wins over its annotations."""
    said, spec = Annotations(PREFIX, ingress), ingress["spec"]
    warnings += said.unsupported(KNOWN)
    warnings += no_ipv6(params.get("ipAddressType") or said.text("ip-address-type"))
    if "minimumLoadBalancerCapacity" in params:
        warnings.append("Its class's minimumLoadBalancerCapacity is not supported.")
    modes = said.json("mutual-authentication", list[_MutualAuthentication]) or ()
    guarded = {each.port for each in modes if each.mode != "off"}
    for port in sorted(guarded):
        warnings.append(f"mutual-authentication is not supported, so port {port} answers 503.")
    routes = list(_routes(spec))
    check_count("The Ingress", len(routes), MOST_RULES, "paths")
    class_tags = checked_tags(_pairs(params.get("tags", [])))
    tags = said.tags("tags") | class_tags
    backends = Backends(ingress, services, class_tags, settings, warnings)
    rules = [
        Rule(rule_conditions(said, name, hosts, paths), backends.action(backend), tags)
        for hosts, paths, backend in routes
        for name in [backend.get("service", {}).get("name", "")]
    ]
    default = backends.action(spec["defaultBackend"]) if "defaultBackend" in spec else None
    certificates = params.get("certificateArn") or said.items("certificate-arn")
    policy, cidrs = params.get("sslPolicy") or said.text("ssl-policy"), _cidrs(said, params)
    warnings += idle_ranges(said, cidrs)
    listeners = [
        Listener(
            port=port,
            protocol=protocol,
            # The older way to HTTPS is a first rule that redirects, on every listener.
            rules=[r for r in rules if not actions.redirects_to_itself(r.action, protocol, port)],
            default=default,
            certificates=certificates if protocol == "HTTPS" else [],
            ssl_policy=policy if protocol == "HTTPS" else None,
            attributes=_listener_attributes(said, params, protocol, port),
            cidrs=cidrs,
            wants_client_certificates=port in guarded,
        )
        for port, protocol in _ports(said, secure=bool(certificates)).items()
    ]
    discovers = not certificates and any(listener.is_secure for listener in listeners)
    class_attributes = _pairs(params.get("loadBalancerAttributes", []))
    return Member(
        source=key_of(ingress),
        order=said.number("group.order", -1000, 1000) or 0,
        balancer=_balancer(said, params),
        attributes=said.pairs("load-balancer-attributes") | class_attributes,
        tags=tags,
        listeners=listeners,
        target_groups=list(backends.target_groups.values()),
        uncovered_hosts=_hosts(spec) if discovers else [],
    )


def _balancer(said: Annotations, params: Object) -> Balancer:
    chosen = params.get("subnets", {})
    subnets = Subnets(sorted(chosen.get("ids", [])), chosen.get("tags", {}))
    if not subnets.names and not subnets.tags:
        subnets = Subnets(sorted(said.items("subnets")))
    return Balancer(
        name=balancer_name(said, "load-balancer-name"),
        scheme=params.get("scheme") or said.choice("scheme", "internal", "internet-facing"),
        subnets=subnets if subnets.names or subnets.tags else None,
        security_groups=sorted(said.items("security-groups")) or None,
        opens_nodes=said.flag("manage-backend-security-group-rules"),
        ssl_redirect=said.number("ssl-redirect", 1, MOST_PORT),
    )


def _routes(spec: Object) -> Iterator[tuple[list[str], list[str], Object]]:
    """Each path's hosts, patterns and backend, in the order in which they are tried."""
    for rule in spec.get("rules", ()):
        hosts = [rule["host"]] if rule.get("host") else []
        for path in sorted(rule.get("http", {}).get("paths", ()), key=_precedence):
            yield hosts, _patterns(path.get("path", ""), path["pathType"]), path["backend"]


def _precedence(path: Object) -> tuple[int, int]:
    if path["pathType"] == "Prefix":
        return 1, -len(path["path"])
    return (0 if path["pathType"] == "Exact" else 2), 0


def _patterns(path: str, type: str) -> list[str]:
    if type == "ImplementationSpecific":
        return [path] if path else []
    if "*" in path or "?" in path:
        raise Problem(
            f"The {type} path {shown(path)} has a wildcard. "
            "Only the pathType ImplementationSpecific takes those."
        )
    if type == "Exact":
        return [path]
    stem = path.rstrip("/")
    return [stem, f"{stem}/*"] if stem else ["/*"]


def _ports(said: Annotations, *, secure: bool) -> dict[int, str]:
    entries = said.json("listen-ports", list[dict[str, int]])
    if entries is None:
        return {443: "HTTPS"} if secure else {80: "HTTP"}
    ports: dict[int, str] = {}
    for protocol, port in (pair for entry in entries for pair in entry.items()):
        if protocol not in ("http", "https") or not 1 <= port <= MOST_PORT:
            cause = f"each entry must be HTTP or HTTPS, with a port from 1 to {MOST_PORT}"
            raise said.problem("listen-ports", cause)
        if ports.setdefault(port, protocol.upper()) != protocol.upper():
            raise said.problem("listen-ports", f"port {port} has two protocols")
    if not ports:
        raise said.problem("listen-ports", "it names no port")
    check_count("The Ingress", len(ports), MOST_LISTENERS, "ports")
    return ports


def _cidrs(said: Annotations, params: Object) -> list[str] | None:
    cidrs = checked_cidrs(params.get("inboundCIDRs", ()), "The class's inboundCIDRs")
    if cidrs is None:
        cidrs = said.cidrs("inbound-cidrs")
    # Prefix lists let nobody in here, and that is no reason to let everybody in.
    return [] if cidrs is None and said.text("security-group-prefix-lists") else cidrs


def _listener_attributes(said: Annotations, params: Object, protocol: str, port: int) -> Pairs:
    attributes = said.pairs(f"listener-attributes.{protocol}-{port}")
    for listener in params.get("listeners", ()):
        if (listener.get("protocol"), listener.get("port")) == (protocol, port):
            attributes |= _pairs(listener.get("listenerAttributes", []))
    return attributes


def _hosts(spec: Object) -> list[str]:
    named = [host for entry in spec.get("tls", ()) for host in entry.get("hosts", ())]
    named += [rule["host"] for rule in spec.get("rules", ()) if rule.get("host")]
    return list(dict.fromkeys(named))


def _pairs(entries: list[Object]) -> Pairs:
    return {entry["key"]: entry["value"] for entry in entries}
