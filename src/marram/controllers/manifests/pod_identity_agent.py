"""eks-pod-identity-agent: on each node, trades its pods' tokens for their roles' credentials."""

from marram.controllers.manifests.parts import (
    NODE_USR_VOLUME,
    Target,
    confined,
    guest_module,
    node_agent,
    node_program,
    service_account,
    variables,
)
from marram.kube.objects import Object

NAME = "eks-pod-identity-agent"
HEALTH = {"httpGet": {"host": "169.254.170.23", "port": 80, "path": "/healthz"}}


def manifests(target: Target) -> list[Object]:
    settings = {
        "CLUSTER_NAME": target.cluster_name,
        "AWS_REGION": target.region,
        "AWS_CA_CERTIFICATE": target.aws_ca_certificate,
    }
    container = node_program(NAME, [], []) | {
        "command": guest_module("pod_identity_agent"),
        "env": variables(settings),
        "resources": {"requests": {"cpu": "10m"}},
        "startupProbe": HEALTH | {"periodSeconds": 1, "failureThreshold": 60},
        "securityContext": confined("NET_ADMIN", "NET_BIND_SERVICE"),
    }
    pod = {
        "automountServiceAccountToken": False,
        "containers": [container],
        "volumes": [NODE_USR_VOLUME],
    }
    return [service_account(NAME), node_agent(NAME, target, pod)]
