"""kube-proxy: upstream's, in nftables mode."""

import json

from marram.controllers.manifests.parts import (
    NAMESPACE,
    NODE_USR_VOLUME,
    Target,
    account_subject,
    node_agent,
    node_program,
    role_binding,
    service_account,
)
from marram.kube.kubeconfig import kubeconfig
from marram.kube.objects import Object, manifest

FOLDER = "/var/lib/kube-proxy"
ACCOUNT_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"

CONFIGURATION = {
    "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
    "kind": "KubeProxyConfiguration",
    "mode": "nftables",
    "clientConnection": {"kubeconfig": f"{FOLDER}/kubeconfig"},
    # A node may share its kernel, so it can neither size this table nor lower its own score.
    "conntrack": {"maxPerCore": 0},
    "oomScoreAdj": 0,
}


def manifests(target: Target) -> list[Object]:
    arguments = [f"--config={FOLDER}/config", "--hostname-override=$(NODE_NAME)"]
    mount = {"name": "config", "mountPath": FOLDER, "readOnly": True}
    container = node_program("kube-proxy", arguments, [mount]) | {
        "env": [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "resources": {"requests": {"cpu": "100m"}},
        "securityContext": {"privileged": True},
    }
    volume = {"name": "config", "configMap": {"name": "kube-proxy-config"}}
    pod = {"containers": [container], "volumes": [NODE_USR_VOLUME, volume]}
    data = {"config": json.dumps(CONFIGURATION, indent=2), "kubeconfig": _kubeconfig(target)}
    return [
        service_account("kube-proxy"),
        role_binding("eks:kube-proxy", "system:node-proxier", account_subject("kube-proxy")),
        manifest("v1", "ConfigMap", "kube-proxy-config", NAMESPACE, data=data),
        node_agent("kube-proxy", target, pod),
    ]


def _kubeconfig(target: Target) -> str:
    """The `kubernetes` Service does not work until kube-proxy does."""
    cluster = {
        "server": f"https://{target.api_address}",
        "certificate-authority": f"{ACCOUNT_FOLDER}/ca.crt",
    }
    return kubeconfig(cluster, {"tokenFile": f"{ACCOUNT_FOLDER}/token"})
