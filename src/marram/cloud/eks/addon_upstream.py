"""The upstream charts that `marram addon fetch` knows, and the values they need here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

SYSTEM_TOLERATIONS = [
    {"key": key, "operator": "Exists"}
    for key in ("CriticalAddonsOnly", "nvidia.com/gpu", "amd.com/gpu")
]


@dataclass(frozen=True)
class Upstream:
    repository: str
    chart_version: str
    values: Callable[[str, str, str], dict[str, Any]]
    """Takes the cluster's name, region and VPC."""
    namespace: str = "kube-system"
    chart: str | None = None
    """Its name in the repository, where that is not the add-on's."""


def _load_balancer_controller(cluster: str, region: str, vpc_id: str) -> dict[str, Any]:
    return {
        "clusterName": cluster,
        "region": region,
        "vpcId": vpc_id,
        **dict.fromkeys(["enableShield", "enableWaf", "enableWafv2"], False),
        "controllerConfig": {"featureGates": {"ALBSingleSubnet": True}},
        "tolerations": SYSTEM_TOLERATIONS,
    }


def _ebs_csi_driver(cluster: str, region: str, vpc_id: str) -> dict[str, Any]:
    return {
        "controller": {
            "region": region,
            "k8sTagClusterId": cluster,
            "tolerations": SYSTEM_TOLERATIONS,
        },
        "node": {"tolerateAllTaints": True, "enableWindows": False},
    }


def _argo_cd(cluster: str, region: str, vpc_id: str) -> dict[str, Any]:
    return {"global": {"tolerations": SYSTEM_TOLERATIONS}}


UPSTREAM: Mapping[str, Upstream] = {
    "aws-load-balancer-controller": Upstream(
        "https://aws.github.io/eks-charts", "1.11.0", _load_balancer_controller
    ),
    "aws-ebs-csi-driver": Upstream(
        "https://kubernetes-sigs.github.io/aws-ebs-csi-driver", "2.40.0", _ebs_csi_driver
    ),
    "argocd": Upstream(
        "https://argoproj.github.io/argo-helm", "8.2.2", _argo_cd, "argocd", chart="argo-cd"
    ),
}
"""By the add-on's name. One that is also built in is another version of that."""
