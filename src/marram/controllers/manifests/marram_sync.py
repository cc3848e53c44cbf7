"""marram-sync: Marram's own controller for Argo CD's Applications."""

from marram.cloud.eks.addon_upstream import SYSTEM_TOLERATIONS
from marram.controllers.manifests.parts import (
    NOBODY,
    NODE_USR_VOLUME,
    Target,
    account_subject,
    confined,
    direct_api_environment,
    node_program,
    role_binding,
    service_account,
    started_when,
    workload,
)
from marram.gitops.sync.definitions import ADDON, DEFINITIONS, NAMESPACE, READY_FILE
from marram.kube.objects import Object, manifest

USER = NOBODY
ROOTS = "/etc/ssl/certs/ca-certificates.crt"


def manifests(target: Target) -> list[Object]:
    # ssh refuses to run for a user id that has no name.
    users = {"passwd": f"sync:x:{USER}:{USER}::/tmp:/bin/sh\n"}
    return [
        manifest("v1", "Namespace", NAMESPACE),
        *DEFINITIONS,
        service_account(ADDON, NAMESPACE),
        # Like Argo CD, it may do whatever a repository says. Projects set the limits.
        role_binding(f"eks:{ADDON}", "cluster-admin", account_subject(ADDON, NAMESPACE)),
        manifest("v1", "ConfigMap", ADDON, NAMESPACE, data=users),
        _deployment(target),
    ]


def _deployment(target: Target) -> Object:
    mounts: list[Object] = [
        {"name": "tmp", "mountPath": "/tmp"},
        {"name": "roots", "mountPath": ROOTS, "readOnly": True},
        {"name": "users", "mountPath": "/etc/passwd", "subPath": "passwd", "readOnly": True},
    ]
    container = node_program("controller", [], mounts) | {
        "command": ["/usr/bin/catatonit", "--", "python3", "-I", "-m", "marram.guest.sync"],
        "env": direct_api_environment(target),
        "startupProbe": started_when(READY_FILE),
        "resources": {"requests": {"cpu": "10m", "memory": "100Mi"}},
        "securityContext": confined(user=USER),
    }
    pod = {
        "priorityClassName": "system-cluster-critical",
        "tolerations": SYSTEM_TOLERATIONS,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 5,
        "containers": [container],
        "volumes": [
            NODE_USR_VOLUME,
            {"name": "tmp", "emptyDir": {}},
            {"name": "roots", "hostPath": {"path": ROOTS, "type": "File"}},
            {"name": "users", "configMap": {"name": ADDON}},
        ],
    }
    one_at_a_time = {"replicas": 1, "strategy": {"type": "Recreate"}}
    return workload("Deployment", ADDON, ADDON, target, pod, NAMESPACE, **one_at_a_time)
