"""gpu-device-plugin: on each node with GPUs, advertises `nvidia.com/gpu` or `amd.com/gpu`."""

from marram.controllers.manifests.parts import (
    NODE_USR_VOLUME,
    Target,
    confined,
    guest_module,
    node_agent,
    node_program,
    service_account,
    started_when,
)
from marram.kube.objects import Object
from marram.linux.gpus import KIT_FOLDER, VENDORS

NAME = "gpu-device-plugin"
FOLDERS = {
    "gpus": str(KIT_FOLDER),
    "endpoint": "/var/lib/kubelet/plugins/marram-gpus",
    "registry": "/var/lib/kubelet/plugins_registry",
    "other-plugins": "/var/lib/kubelet/device-plugins",
}


def manifests(target: Target) -> list[Object]:
    mounts = [
        {"name": name, "mountPath": path} for name, path in {**FOLDERS, "tmp": "/tmp"}.items()
    ]
    container = node_program(NAME, [], mounts) | {
        "command": guest_module("gpu_plugin"),
        "resources": {"requests": {"cpu": "10m", "memory": "40Mi"}},
        "startupProbe": started_when("/tmp/ready"),
        "securityContext": confined(),
    }
    labelled = [
        {"matchExpressions": [{"key": f"{vendor}.com/gpu.present", "operator": "Exists"}]}
        for vendor in VENDORS.values()
    ]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": labelled}}
    of_the_node = (
        {"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}}
        for name, path in FOLDERS.items()
    )
    pod = {
        "affinity": {"nodeAffinity": required},
        "automountServiceAccountToken": False,
        "containers": [container],
        "volumes": [NODE_USR_VOLUME, {"name": "tmp", "emptyDir": {}}, *of_the_node],
    }
    return [service_account(NAME), node_agent(NAME, target, pod)]
