"""aws-ebs-csi-driver: Marram's own node plugin and controller for `ebs.csi.aws.com`."""

import json
from typing import Any

from marram.cloud.eks.addon_upstream import SYSTEM_TOLERATIONS
from marram.controllers.manifests.ebs_csi_driver_definitions import DEFINITIONS, SNAPSHOT_GROUP
from marram.controllers.manifests.parts import (
    NAMESPACE,
    NOBODY,
    NODE_USR_VOLUME,
    RBAC,
    Target,
    account_subject,
    confined,
    guest_program,
    rbac_rule,
    role_binding,
    service_account,
    set_up_pod,
    started_when,
    variables,
)
from marram.kube.objects import Object, manifest

ADDON = "aws-ebs-csi-driver"
DRIVER = "ebs.csi.aws.com"
CONTROLLER, NODE = "ebs-csi-controller", "ebs-csi-node"
STORAGE = "storage.k8s.io"
KUBELET = "/var/lib/kubelet"

FOLLOW = "get list watch"
RULES = {
    CONTROLLER: [
        ("", "persistentvolumes", f"{FOLLOW} create patch delete"),
        ("", "persistentvolumeclaims persistentvolumeclaims/status", f"{FOLLOW} patch"),
        ("", "nodes", "get list"),
        ("", "events", "create"),
        ("apps", "deployments", FOLLOW),
        (STORAGE, "storageclasses", FOLLOW),
        (STORAGE, "volumeattachments volumeattachments/status", f"{FOLLOW} patch"),
        (SNAPSHOT_GROUP, "volumesnapshotclasses", FOLLOW),
        (SNAPSHOT_GROUP, "volumesnapshots volumesnapshots/status", f"{FOLLOW} patch"),
        (SNAPSHOT_GROUP, "volumesnapshotcontents", f"{FOLLOW} create patch delete"),
        (SNAPSHOT_GROUP, "volumesnapshotcontents/status", "patch"),
    ],
    NODE: [("", "nodes", "get"), ("", "persistentvolumes", "list"), ("", "events", "create")],
}
STARTED = started_when("/tmp/ready")


def manifests(target: Target) -> list[Object]:
    values = target.values
    driver = {"attachRequired": True, "podInfoOnMount": False, "fsGroupPolicy": "File"}
    return [
        *(DEFINITIONS if values.get("snapshotDefinitions", {}).get("enabled", True) else ()),
        manifest(f"{STORAGE}/v1", "CSIDriver", DRIVER, spec=driver),
        *_classes(values),
        *_access(CONTROLLER),
        *_access(NODE),
        _controller(target, values.get("controller", {})),
        _node_plugin(target, values.get("node", {})),
    ]


def _classes(values: Object) -> list[Object]:
    def storage_class(name: str, annotations: Object, **fields: Any) -> Object:
        late = {"volumeBindingMode": "WaitForFirstConsumer"}
        made = manifest(f"{STORAGE}/v1", "StorageClass", name, **late, **fields)
        made["metadata"]["annotations"] = annotations
        return made

    # On EKS this is the cluster's own, so it outlasts the add-on.
    gp2 = storage_class(
        "gp2",
        {"helm.sh/resource-policy": "keep"},
        provisioner="kubernetes.io/aws-ebs",
        parameters={"type": "gp2", "fsType": "ext4"},
    )
    default = storage_class(
        "ebs-csi-default-sc",
        {"storageclass.kubernetes.io/is-default-class": "true"},
        provisioner=DRIVER,
        allowVolumeExpansion=True,
    )
    return [gp2, default] if values.get("defaultStorageClass", {}).get("enabled") else [gp2]


def _access(name: str) -> list[Object]:
    role, account = f"eks:{name}", f"{name}-sa"
    rules = [rbac_rule(*each) for each in RULES[name]]
    return [
        service_account(account),
        manifest(f"{RBAC}/v1", "ClusterRole", role, rules=rules),
        role_binding(role, role, account_subject(account)),
    ]


def _controller(target: Target, values: Object) -> Object:
    tags = json.dumps(values.get("extraVolumeTags", {}), sort_keys=True)
    container = _container("controller", target, {"EXTRA_TAGS": tags})
    container["resources"] = {"requests": {"cpu": "10m", "memory": "100Mi"}}
    container["securityContext"] = confined(user=NOBODY)
    pod = {
        "priorityClassName": "system-cluster-critical",
        "tolerations": SYSTEM_TOLERATIONS,
        "containers": [container],
    }
    deployment = _workload("Deployment", CONTROLLER, target, pod, values)
    deployment["spec"] |= {
        "replicas": values.get("replicaCount", 1),
        "strategy": {
            "type": "RollingUpdate",
            "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1},
        },
    }
    return deployment


def _node_plugin(target: Target, values: Object) -> Object:
    settings = {
        "VOLUME_ATTACH_LIMIT": str(values.get("volumeAttachLimit", 25)),
        "DRIVER_VERSION": target.version,
    }
    container = _container("node", target, settings)
    node_name = {"fieldRef": {"fieldPath": "spec.nodeName"}}
    container["env"].append({"name": "NODE_NAME", "valueFrom": node_name})
    # It mounts in the node's own namespace, and only has to see the result.
    container["volumeMounts"].append(
        {"name": "kubelet", "mountPath": KUBELET, "mountPropagation": "HostToContainer"}
    )
    container["resources"] = {"requests": {"cpu": "10m", "memory": "40Mi"}}
    container["securityContext"] = {"privileged": True, "readOnlyRootFilesystem": True}
    everywhere = values.get("tolerateAllTaints", True)
    pod = {
        "hostNetwork": True,
        "hostPID": True,
        "priorityClassName": "system-node-critical",
        "tolerations": [{"operator": "Exists"}] if everywhere else SYSTEM_TOLERATIONS,
        "containers": [container],
        "volumes": [{"name": "kubelet", "hostPath": {"path": KUBELET, "type": "Directory"}}],
    }
    return _workload("DaemonSet", NODE, target, pod, values)


def _container(name: str, target: Target, settings: dict[str, str]) -> Object:
    container = guest_program(name, f"csi.{name}", target)
    container["env"] += variables(settings)
    container["volumeMounts"].append({"name": "tmp", "mountPath": "/tmp"})
    return container | {
        "startupProbe": STARTED,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _workload(kind: str, name: str, target: Target, pod: Object, values: Object) -> Object:
    # A selector cannot change, so it is the upstream chart's: an update can move between the two.
    selector = {"app": name, "app.kubernetes.io/name": ADDON, "app.kubernetes.io/instance": ADDON}
    labels = selector | {"app.kubernetes.io/version": target.version}
    scratch = {"name": "tmp", "emptyDir": {"medium": "Memory"}}
    pod = pod | {
        "serviceAccountName": f"{name}-sa",
        "dnsPolicy": "Default",
        "enableServiceLinks": False,
        "volumes": [NODE_USR_VOLUME, scratch, *pod.get("volumes", ())],
    }
    template = {"metadata": {"labels": labels}, "spec": pod}
    set_up_pod(template, values)
    spec = {"selector": {"matchLabels": selector}, "template": template}
    return manifest("apps/v1", kind, name, NAMESPACE, labels=labels, spec=spec)
