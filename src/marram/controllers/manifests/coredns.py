"""coredns: upstream's, answering for Services and passing other names to the VPC's resolver."""

from marram.cloud.eks.addon_upstream import SYSTEM_TOLERATIONS
from marram.controllers.manifests.parts import (
    NAMESPACE,
    NODE_USR_VOLUME,
    RBAC,
    Target,
    account_subject,
    confined,
    direct_api_environment,
    node_program,
    rbac_rule,
    role_binding,
    service_account,
    workload,
)
from marram.kube.objects import Object, manifest

LABELS = {"k8s-app": "kube-dns"}
PORTS = [("dns", "UDP", 53), ("dns-tcp", "TCP", 53), ("metrics", "TCP", 9153)]

COREFILE = """\
.:53 {
    errors
    health :8080
    ready :8181
    prometheus :9153
    kubernetes cluster.local in-addr.arpa ip6.arpa {
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
    }
    forward . /etc/resolv.conf
    cache 30
    loadbalance
    reload
}
"""

RULES = [
    rbac_rule("", "endpoints namespaces pods services", "list watch"),
    rbac_rule("discovery.k8s.io", "endpointslices", "list watch"),
]


def manifests(target: Target) -> list[Object]:
    service = {
        "clusterIP": target.dns_address,
        "selector": LABELS,
        "ports": [{"name": name, "protocol": kind, "port": port} for name, kind, port in PORTS],
    }
    corefile = target.values.get("corefile") or COREFILE
    replicas = target.values.get("replicaCount", 2)
    return [
        service_account("coredns"),
        manifest(f"{RBAC}/v1", "ClusterRole", "system:coredns", rules=RULES),
        role_binding("system:coredns", "system:coredns", account_subject("coredns")),
        manifest("v1", "ConfigMap", "coredns", NAMESPACE, data={"Corefile": corefile}),
        manifest("v1", "Service", "kube-dns", NAMESPACE, labels=LABELS, spec=service),
        workload("Deployment", "coredns", "kube-dns", target, _pod(target), replicas=replicas),
    ]


def _pod(target: Target) -> Object:
    apart = {"labelSelector": {"matchLabels": LABELS}, "topologyKey": "kubernetes.io/hostname"}
    preference = {"weight": 100, "podAffinityTerm": apart}
    return {
        "dnsPolicy": "Default",
        "priorityClassName": "system-cluster-critical",
        "tolerations": SYSTEM_TOLERATIONS,
        "affinity": {
            "podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}
        },
        "containers": [_container(target)],
        "volumes": [NODE_USR_VOLUME, {"name": "config", "configMap": {"name": "coredns"}}],
    }


def _container(target: Target) -> Object:
    mount = {"name": "config", "mountPath": "/etc/coredns", "readOnly": True}
    return node_program("coredns", ["-conf", "/etc/coredns/Corefile"], [mount]) | {
        "env": direct_api_environment(target),
        "ports": [
            {"name": name, "protocol": kind, "containerPort": port} for name, kind, port in PORTS
        ],
        "resources": {"requests": {"cpu": "100m", "memory": "70Mi"}},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 1},
        "livenessProbe": {"httpGet": {"path": "/health", "port": 8080}, "initialDelaySeconds": 60},
        "securityContext": confined("NET_BIND_SERVICE"),
    }
