"""What each of EKS's access policies allows in Kubernetes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

POLICY_PREFIX = "arn:aws:eks::aws:cluster-access-policy/"
CLUSTER_ADMIN_POLICY = POLICY_PREFIX + "AmazonEKSClusterAdminPolicy"


@dataclass(frozen=True, slots=True)
class Action:
    """What Kubernetes asks about. A request for a plain path has only a verb."""

    verb: str = ""
    group: str = ""
    resource: str = ""
    subresource: str = ""
    namespace: str = ""


_READ = "get list watch"
_WRITE = "create update patch delete deletecollection"
_CONNECTIONS = ("attach", "exec", "portforward", "proxy")


def _grant(verbs: str, resources_by_group: Mapping[str, str]) -> frozenset[Action]:
    return frozenset(
        Action(verb, group, *resource.split("/"))
        for verb in verbs.split()
        for group, resources in resources_by_group.items()
        for resource in resources.split()
    )


_WORKLOADS = {
    "": "configmaps events persistentvolumeclaims pods replicationcontrollers "
    "replicationcontrollers/scale serviceaccounts services",
    "apps": "daemonsets deployments deployments/scale replicasets replicasets/scale statefulsets "
    "statefulsets/scale",
    "autoscaling": "horizontalpodautoscalers",
    "batch": "cronjobs jobs",
    "networking.k8s.io": "ingresses networkpolicies",
    "policy": "poddisruptionbudgets",
}
_READ_ONLY = {
    "": "bindings endpoints limitranges namespaces namespaces/status persistentvolumeclaims/status "
    "pods/log pods/status replicationcontrollers/status resourcequotas resourcequotas/status "
    "services/status",
    "apps": "controllerrevisions daemonsets/status deployments/status replicasets/status "
    "statefulsets/status",
    "autoscaling": "horizontalpodautoscalers/status",
    "batch": "cronjobs/status jobs/status",
    "discovery.k8s.io": "endpointslices",
    "networking.k8s.io": "ingresses/status",
    "policy": "poddisruptionbudgets/status",
}
_SENSITIVE = {"": "secrets pods/attach pods/exec pods/portforward pods/proxy services/proxy"}

_VIEW = _grant(_READ, _WORKLOADS) | _grant(_READ, _READ_ONLY)
_EDIT = (
    _VIEW
    | _grant(_WRITE, _WORKLOADS)
    | _grant(f"{_READ} {_WRITE}", _SENSITIVE)
    | _grant("impersonate", {"": "serviceaccounts"})
)
_ADMIN = (
    _EDIT
    | _grant(f"{_READ} {_WRITE}", {"rbac.authorization.k8s.io": "roles rolebindings"})
    | _grant("create", {"authorization.k8s.io": "localsubjectaccessreviews"})
)


def _among(granted: frozenset[Action]) -> Callable[[Action], bool]:
    return lambda asked: (
        Action(asked.verb, asked.group, asked.resource, asked.subresource) in granted
    )


def _only_reads(action: Action) -> bool:
    # A WebSocket opens with a `get`, and then runs commands.
    connects = action.subresource in _CONNECTIONS
    return bool(action.resource) and action.verb in _READ.split() and not connects


ACCESS_POLICIES: Mapping[str, Callable[[Action], bool]] = {
    CLUSTER_ADMIN_POLICY: lambda action: True,
    POLICY_PREFIX + "AmazonEKSAdminPolicy": _among(_ADMIN),
    POLICY_PREFIX + "AmazonEKSAdminViewPolicy": _only_reads,
    POLICY_PREFIX + "AmazonEKSEditPolicy": _among(_EDIT),
    POLICY_PREFIX + "AmazonEKSViewPolicy": _among(_VIEW),
}
