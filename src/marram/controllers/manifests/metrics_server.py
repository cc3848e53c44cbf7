"""metrics-server: Marram's own, which serves metrics.k8s.io to `kubectl top` and autoscalers."""

from marram.cloud.eks.addon_upstream import SYSTEM_TOLERATIONS
from marram.controllers.manifests.parts import (
    NAMESPACE,
    NOBODY,
    NODE_USR_VOLUME,
    RBAC,
    Target,
    account_subject,
    confined,
    direct_api_environment,
    guest_module,
    node_program,
    rbac_rule,
    role_binding,
    service_account,
    workload,
)
from marram.kube.objects import Object, manifest

NAME = "metrics-server"
GROUP = "metrics.k8s.io"
PORT = 10251
"""As on EKS, so that the same security group rules let the control plane in."""

RULES = [
    rbac_rule("", "nodes pods", "get list"),
    # Kubelets take client certificates only, so it reads them through the API server.
    rbac_rule("", "nodes/proxy", "get"),
    rbac_rule("", "configmaps", "get") | {"resourceNames": ["extension-apiserver-authentication"]},
]
READING = [rbac_rule(GROUP, "nodes pods", "get list")]
READERS = {f"{RBAC}/aggregate-to-{role}": "true" for role in ("view", "edit", "admin")}


def manifests(target: Target) -> list[Object]:
    role, reader = f"system:{NAME}", "system:aggregated-metrics-reader"
    service = {
        "selector": {"k8s-app": NAME},
        "ports": [{"name": "https", "port": 443, "targetPort": PORT}],
    }
    api = {
        "group": GROUP,
        "version": "v1beta1",
        "service": {"name": NAME, "namespace": NAMESPACE},
        # Each pod signs its own certificate, as upstream's do.
        "insecureSkipTLSVerify": True,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
    }
    replicas = target.values.get("replicas", 1)
    return [
        service_account(NAME),
        manifest(f"{RBAC}/v1", "ClusterRole", role, rules=RULES),
        manifest(f"{RBAC}/v1", "ClusterRole", reader, labels=READERS, rules=READING),
        role_binding(role, role, account_subject(NAME)),
        manifest("v1", "Service", NAME, NAMESPACE, spec=service),
        workload("Deployment", NAME, NAME, target, _pod(target), replicas=replicas),
        manifest("apiregistration.k8s.io/v1", "APIService", f"v1beta1.{GROUP}", spec=api),
    ]


def _pod(target: Target) -> Object:
    probe = {"scheme": "HTTPS", "port": PORT, "path": "/readyz"}
    container = node_program(NAME, [], [{"name": "tmp", "mountPath": "/tmp"}]) | {
        "command": guest_module("metrics_server", str(PORT)),
        "env": direct_api_environment(target),
        "ports": [{"name": "https", "containerPort": PORT}],
        "resources": {"requests": {"cpu": "20m", "memory": "40Mi"}},
        "readinessProbe": {"httpGet": probe, "periodSeconds": 2, "timeoutSeconds": 5},
        "securityContext": confined(user=NOBODY),
    }
    return {
        "dnsPolicy": "Default",
        "priorityClassName": "system-cluster-critical",
        "tolerations": SYSTEM_TOLERATIONS,
        "containers": [container],
        "volumes": [NODE_USR_VOLUME, {"name": "tmp", "emptyDir": {"medium": "Memory"}}],
    }
