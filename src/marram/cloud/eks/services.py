"""LoadBalancer Services that no controller in the cluster claims, mirrored into records."""

import re
from ipaddress import IPv4Network

import msgspec

from marram.cloud.eks.records import Cluster
from marram.cloud.record import Record, new_id
from marram.kube.objects import Object
from marram.wire.errors import shown

PREFIX = "service.beta.kubernetes.io/aws-load-balancer-"
SOURCE_RANGES = "service.beta.kubernetes.io/load-balancer-source-ranges"
SUPPORTED = ("type", "internal", "scheme", "subnets", "ssl-cert", "ssl-ports")
KUBE_PROXY_HEALTH_PORT = 10256


class ServicePort(msgspec.Struct, frozen=True, kw_only=True):
    protocol: str
    port: int
    node_port: int
    certificate_arn: str | None = None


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
    told: tuple[str, ...] = ()
    """The warnings that it has been given."""


def read_service(cluster: Cluster, object: Object) -> BalancedService | None:
    metadata, spec = object["metadata"], object["spec"]
    annotations = metadata.get("annotations") or {}
    asked = {
        key.removeprefix(PREFIX): value.strip()
        for key, value in annotations.items()
        if key.startswith(PREFIX)
    }
    claimed = spec.get("loadBalancerClass") or asked.get("type") in ("external", "nlb-ip")
    if spec["type"] != "LoadBalancer" or claimed or "deletionTimestamp" in metadata:
        return None
    internal = asked.get("internal", "").lower() not in ("", "false")
    internal |= asked.get("scheme", "").lower() == "internal"
    listed = spec.get("loadBalancerSourceRanges") or _items(annotations.get(SOURCE_RANGES, ""))
    try:
        ranges, fault = [str(IPv4Network(each.strip(), strict=False)) for each in listed], None
    except ValueError:
        ranges, fault = [], f"The source ranges {shown(listed)} are not all IPv4 CIDR blocks."
    if spec.get("loadBalancerIP"):
        fault = "loadBalancerIP cannot be set for a load balancer on AWS."
    if asked.get("scheme", "internal").lower() not in ("internal", "internet-facing"):
        fault = f"The scheme {shown(asked['scheme'])} is neither internal nor internet-facing."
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
        ports=tuple(_port(port, asked) for port in spec["ports"]),
        source_ranges=tuple(dict.fromkeys(ranges or ["0.0.0.0/0"])),
        keeps_client_address=asked.get("type") == "nlb",
        health_port=spec.get("healthCheckNodePort") or KUBE_PROXY_HEALTH_PORT,
        ignored=tuple(sorted(PREFIX + key for key in asked if key not in SUPPORTED)),
        fault=fault,
        hostname=shown_at[0].get("hostname"),
    )


def _port(port: Object, asked: dict[str, str]) -> ServicePort:
    secured = _items(asked.get("ssl-ports", "")) or ["*"]
    is_secured = port["protocol"] == "TCP" and {"*", str(port["port"]), port.get("name")} & {
        *secured
    }
    return ServicePort(
        protocol=port["protocol"],
        port=port["port"],
        node_port=port.get("nodePort", 0),
        certificate_arn=(asked.get("ssl-cert") or None) if is_secured else None,
    )


def _items(text: str) -> list[str]:
    return [item.strip() for item in re.split(r"[,\n]", text) if item.strip()]
