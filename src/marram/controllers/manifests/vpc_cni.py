"""vpc-cni: turns on the pod network that each node prepared when it joined."""

from marram.controllers.manifests.parts import Target, node_agent, service_account
from marram.kube.objects import Object

# containerd reloads on every change in the folder, so it must never see half a file.
SCRIPT = """\
trap 'exit 0' TERM
if ! cmp -s /prepared/cni.conflist /net.d/10-vpc.conflist; then
  cp /prepared/cni.conflist /net.d/.10-vpc.new
  mv /net.d/.10-vpc.new /net.d/10-vpc.conflist
fi
while true; do sleep 86400 & wait; done
"""


def manifests(target: Target) -> list[Object]:
    container = {
        "name": "aws-node",
        "image": "marram.internal/busybox:1",
        "imagePullPolicy": "Never",
        "command": ["/bin/sh", "-ec", SCRIPT],
        # For whoever looks: it is Marram that reads these, as each node joins.
        "env": [{"name": k, "value": v} for k, v in sorted(target.values.get("env", {}).items())],
        "resources": {"requests": {"cpu": "10m"}},
        "volumeMounts": [
            {"name": "prepared", "mountPath": "/prepared/cni.conflist", "readOnly": True},
            {"name": "net-d", "mountPath": "/net.d"},
        ],
    }
    pod = {
        "automountServiceAccountToken": False,
        "containers": [container],
        "volumes": [
            {"name": "prepared", "hostPath": {"path": "/etc/marram/cni.conflist", "type": "File"}},
            {"name": "net-d", "hostPath": {"path": "/etc/cni/net.d", "type": "DirectoryOrCreate"}},
        ],
    }
    return [service_account("aws-node"), node_agent("aws-node", target, pod)]
