"""LoadBalancer Services that no controller in the cluster claims, mirrored into records."""

import re
from ipaddress import ip_network

import msgspec

from marram.cloud.ec2.security_groups import ANYWHERE, MAX_RULES_EACH_WAY
from marram.cloud.eks.records import Cluster
from marram.cloud.elb.limits import LISTENERS_PER_BALANCER
from marram.cloud.record import Record, new_id
from marram.kube.objects import Object
from marram.wire.errors import shown

PREFIX = "service.beta.kubernetes.io/aws-load-balancer-"
SOURCE_RANGES = "service.beta.kubernetes.io/load-balancer-source-ranges"
SUPPORTED = ("type", "internal", "scheme", "subnets", "ssl-cert", "ssl-ports", "backend-protocol")
MOST_IGNORED = 20
KUBE_PROXY_HEALTH_PORT = 10256


class ServicePort(msgspec.Struct, frozen=True, kw_only=True):
    protocol: str
    port: int
    node_port: int
    certificate_arn: str | None = None
    onward_tls: bool = False


class BalancedService(Record, frozen=True, kw_only=True):
    """Owned by its cluster. It owns a load balancer, its target groups and its security group."""

    kind = "balanced-service"

    cluster_id: str
    namespace: str
    name: str
    uid: str
    internal: bool
    subnets: tuple[str, ...]
    """Ids or names. With none, they are discovered."""
    ports: tuple[ServicePort, ...]
    source_ranges: tuple[str, ...]
    keeps_client_address: bool
    health_port: int
    ignored: tuple[str, ...]
    """The annotations that have no effect."""
    fault: str | None
    """Why the Service cannot be served as it is written."""
    hostname: str | None
    """What its status shows."""


def read_service(cluster: Cluster, object: Object) -> BalancedService | None:
    metadata, spec = object["metadata"], object["spec"]
    annotations = metadata.get("annotations") or {}
    asked = {
        key.removeprefix(PREFIX): value.strip()
        for key, value in annotations.items()
        if key.startswith(PREFIX) and value.strip()
    }
    claimed = spec.get("loadBalancerClass") or asked.get("type") in ("external", "nlb-ip")
    if spec["type"] != "LoadBalancer" or claimed or "deletionTimestamp" in metadata:
        return None
    internal = asked.get("internal", "").lower() not in ("", "false")
    internal |= asked.get("scheme", "").lower() == "internal"
    listed = spec.get("loadBalancerSourceRanges") or _items(annotations.get(SOURCE_RANGES, ""))
    try:
        _check(spec, asked, listed)
        ports, ranges, fault = spec["ports"], _ipv4_ranges(listed), None
    except ValueError as error:
        ports, ranges, fault = [], (), str(error)
    shown_at = object.get("status", {}).get("loadBalancer", {}).get("ingress") or [{}]
    return BalancedService(
        id=new_id("service"),
        account=cluster.account,
        region=cluster.region,
        owner=cluster.key,
        cluster_id=cluster.id,
        namespace=metadata["namespace"],
        name=metadata["name"],
        uid=metadata["uid"],
        internal=internal,
        subnets=tuple(_items(asked.get("subnets", ""))),
        ports=tuple(_port(port, asked) for port in ports),
        source_ranges=ranges,
        keeps_client_address=asked.get("type") == "nlb",
        health_port=spec.get("healthCheckNodePort") or KUBE_PROXY_HEALTH_PORT,
        ignored=tuple(sorted(PREFIX + key for key in asked if key not in SUPPORTED)[:MOST_IGNORED]),
        fault=fault,
        hostname=shown_at[0].get("hostname"),
    )


def _check(spec: Object, asked: dict[str, str], ranges: list[str]) -> None:
    if spec.get("loadBalancerIP"):
        raise ValueError("loadBalancerIP cannot be set for a load balancer on AWS.")
    if (scheme := asked.get("scheme", "internal")).lower() not in ("internal", "internet-facing"):
        raise ValueError(f"The scheme {shown(scheme)} is neither internal nor internet-facing.")
    if (count := len({port["port"] for port in spec["ports"]})) > LISTENERS_PER_BALANCER:
        raise ValueError(f"It has {count} ports, and the limit is {LISTENERS_PER_BALANCER}.")
    if (count := len(spec["ports"]) * len(ranges)) > MAX_RULES_EACH_WAY:
        raise ValueError(
            f"Its ports and source ranges make {count} rules, "
            f"and the limit is {MAX_RULES_EACH_WAY}."
        )


def _ipv4_ranges(listed: list[str]) -> tuple[str, ...]:
    """A load balancer has no IPv6 address, so such a range lets nobody in."""
    try:
        networks = [ip_network(each.strip(), strict=False) for each in listed or [ANYWHERE]]
    except ValueError:
        raise ValueError(f"The source ranges {shown(listed)} are not all CIDR blocks.") from None
    return tuple(dict.fromkeys(str(each) for each in networks if each.version == 4))


def _port(port: Object, asked: dict[str, str]) -> ServicePort:
    secured = _items(asked.get("ssl-ports", "")) or ["*"]
    is_named = not {"*", str(port["port"]), port.get("name")}.isdisjoint(secured)
    return ServicePort(
        protocol=port["protocol"],
        port=port["port"],
        node_port=port.get("nodePort", 0),
        certificate_arn=asked.get("ssl-cert") if is_named and port["protocol"] == "TCP" else None,
        onward_tls=asked.get("backend-protocol", "").lower() in ("ssl", "https"),
    )


def _items(text: str) -> list[str]:
    return [item.strip() for item in re.split(r"[,\n]", text) if item.strip()]
