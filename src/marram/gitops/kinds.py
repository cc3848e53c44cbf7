"""The kinds that Kubernetes itself serves, for where there is no cluster to ask."""

from marram.gitops.data import text_at
from marram.kube.objects import Object

GroupKind = tuple[str, str]

CRD: GroupKind = ("apiextensions.k8s.io", "CustomResourceDefinition")

# A `*` marks a kind that has no namespace.
_SERVED = {
    "v1": "Binding ConfigMap Endpoints Event LimitRange PersistentVolumeClaim Pod PodTemplate "
    "ReplicationController ResourceQuota Secret Service ServiceAccount *ComponentStatus "
    "*Namespace *Node *PersistentVolume",
    "admissionregistration.k8s.io/v1": "*MutatingWebhookConfiguration *ValidatingAdmissionPolicy "
    "*ValidatingAdmissionPolicyBinding *ValidatingWebhookConfiguration",
    "apiextensions.k8s.io/v1": "*CustomResourceDefinition",
    "apiregistration.k8s.io/v1": "*APIService",
    "apps/v1": "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
    "autoscaling/v1": "HorizontalPodAutoscaler",
    "autoscaling/v2": "HorizontalPodAutoscaler",
    "batch/v1": "CronJob Job",
    "certificates.k8s.io/v1": "*CertificateSigningRequest",
    "coordination.k8s.io/v1": "Lease",
    "discovery.k8s.io/v1": "EndpointSlice",
    "events.k8s.io/v1": "Event",
    "flowcontrol.apiserver.k8s.io/v1": "*FlowSchema *PriorityLevelConfiguration",
    "networking.k8s.io/v1": "Ingress NetworkPolicy *IngressClass *IPAddress *ServiceCIDR",
    "node.k8s.io/v1": "*RuntimeClass",
    "policy/v1": "PodDisruptionBudget",
    "rbac.authorization.k8s.io/v1": "Role RoleBinding *ClusterRole *ClusterRoleBinding",
    "resource.k8s.io/v1": "ResourceClaim ResourceClaimTemplate *DeviceClass *ResourceSlice",
    "scheduling.k8s.io/v1": "*PriorityClass",
    "storage.k8s.io/v1": "CSIStorageCapacity *CSIDriver *CSINode *StorageClass *VolumeAttachment "
    "*VolumeAttributesClass",
}
_KINDS = [(version, kind) for version, kinds in _SERVED.items() for kind in kinds.split()]

API_VERSIONS = (*_SERVED, *(f"{version}/{kind.lstrip('*')}" for version, kind in _KINDS))
"""As Helm's `.Capabilities.APIVersions` has them."""
BUILT_IN_GROUPS = frozenset(version.rpartition("/")[0] for version in _SERVED)
CLUSTER_SCOPED = frozenset(
    (version.rpartition("/")[0], kind[1:]) for version, kind in _KINDS if kind[0] == "*"
)


def group_of(object: Object) -> str:
    return text_at(object, "apiVersion").rpartition("/")[0]


def group_kind(object: Object) -> GroupKind:
    return group_of(object), text_at(object, "kind")


def defined_by(crd: Object) -> GroupKind:
    return text_at(crd, "spec", "group"), text_at(crd, "spec", "names", "kind")
