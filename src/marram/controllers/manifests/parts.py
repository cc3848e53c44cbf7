"""What the add-ons' manifests share. Their images are in every node, so nothing is pulled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from marram.kube.objects import Object, manifest

NAMESPACE = "kube-system"
RBAC = "rbac.authorization.k8s.io"
NOBODY = 65534

NODE_USR_VOLUME = {"name": "usr", "hostPath": {"path": "/usr", "type": "Directory"}}


@dataclass(frozen=True)
class Target:
    """The add-on's version, and what it needs to know of its cluster."""

    version: str
    api_address: str
    dns_address: str
    cluster_name: str
    region: str
    aws_ca_certificate: str
    values: Object = field(default_factory=dict)
    """Its configurationValues."""
    vpc_id: str = ""


def node_program(name: str, arguments: Sequence[str], mounts: Sequence[Object]) -> Object:
    """A container that runs a program of the node's. Its pod needs NODE_USR_VOLUME."""
    return {
        "name": name,
        "image": "marram.internal/node-usr:1",
        "imagePullPolicy": "Never",
        "command": [f"/usr/local/bin/{name}", *arguments],
        "volumeMounts": [{"name": "usr", "mountPath": "/usr", "readOnly": True}, *mounts],
    }


def guest_module(module: str, *arguments: str) -> list[str]:
    """The command that runs `marram.guest.MODULE`."""
    return ["/usr/bin/python3", "-I", "-m", f"marram.guest.{module}", *arguments]


def variables(settings: Mapping[str, str]) -> list[Object]:
    """Escaped, since Kubernetes would expand $(NAME) in a value."""
    return [{"name": name, "value": value.replace("$", "$$")} for name, value in settings.items()]


def confined(*capabilities: str, user: int | None = None) -> Object:
    """A securityContext with only these capabilities, and a root that cannot be written."""
    return {
        **({"runAsUser": user, "runAsNonRoot": True} if user else {}),
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]} | ({"add": list(capabilities)} if capabilities else {}),
        "readOnlyRootFilesystem": True,
    }


def rbac_rule(group: str, resources: str, verbs: str) -> Object:
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def guest_program(name: str, module: str, target: Target) -> Object:
    """A container that runs `marram.guest.MODULE`, and is told which cluster it serves."""
    settings = {
        "CLUSTER_NAME": target.cluster_name,
        "VPC_ID": target.vpc_id,
        "AWS_REGION": target.region,
        "AWS_CA_CERTIFICATE": target.aws_ca_certificate,
    }
    # Debian's botocore cannot be imported without this file.
    roots = {
        "name": "usr",
        "subPath": "local/share/ca-certificates/marram.crt",
        "mountPath": "/etc/ssl/certs/ca-certificates.crt",
        "readOnly": True,
    }
    return node_program(name, [], [roots]) | {
        "command": guest_module(module),
        "env": [*variables(settings), *direct_api_environment(target)],
    }


def direct_api_environment(target: Target) -> list[Object]:
    """By its own address, the API server can be reached before kube-proxy has started."""
    return [
        {"name": "KUBERNETES_SERVICE_HOST", "value": target.api_address},
        {"name": "KUBERNETES_SERVICE_PORT", "value": "443"},
    ]


def started_when(file: str) -> Object:
    """A startup probe that waits for the program to make this file."""
    return {
        "exec": {"command": ["/usr/bin/test", "-e", file]},
        "periodSeconds": 1,
        "timeoutSeconds": 5,
        "failureThreshold": 120,
    }


def service_account(name: str, namespace: str = NAMESPACE) -> Object:
    return manifest("v1", "ServiceAccount", name, namespace)


def account_subject(name: str, namespace: str = NAMESPACE) -> Object:
    return {"kind": "ServiceAccount", "name": name, "namespace": namespace}


def role_binding(name: str, cluster_role: str, subject: Object) -> Object:
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": cluster_role}
    return manifest(f"{RBAC}/v1", "ClusterRoleBinding", name, roleRef=role, subjects=[subject])


def workload(
    kind: str,
    name: str,
    app: str,
    target: Target,
    pod: Object,
    namespace: str = NAMESPACE,
    **spec: Any,
) -> Object:
    """A DaemonSet or a Deployment whose pods run under the service account of the same name."""
    selector = {"k8s-app": app}
    labels = selector | {"app.kubernetes.io/version": target.version}
    template = {"metadata": {"labels": labels}, "spec": {"serviceAccountName": name, **pod}}
    spec |= {"selector": {"matchLabels": selector}, "template": template}
    return manifest("apps/v1", kind, name, namespace, labels=labels, spec=spec)


def node_agent(name: str, target: Target, pod: Object) -> Object:
    """A DaemonSet for every node, however tainted, which needs no pod network."""
    everywhere = {
        "hostNetwork": True,
        "priorityClassName": "system-node-critical",
        "tolerations": [{"operator": "Exists"}],
        "enableServiceLinks": False,
    }
    return workload("DaemonSet", name, name, target, everywhere | pod)


def set_up_pod(template: Object, values: Object) -> None:
    """Puts into effect the settings that every add-on's pods take."""
    pod, metadata = template["spec"], template["metadata"]
    for name in ("tolerations", "nodeSelector", "affinity", "topologySpreadConstraints"):
        if name in values:
            pod[name] = values[name]
    if "resources" in values:
        pod["containers"][0]["resources"] = values["resources"]
    metadata["labels"] = values.get("podLabels", {}) | metadata["labels"]
    if annotations := values.get("podAnnotations"):
        metadata["annotations"] = metadata.get("annotations", {}) | annotations
