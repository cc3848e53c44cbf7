"""What containerd and the kubelet are told."""

from typing import Any

from marram.guest.registries import HOSTS_FOLDER, PROVIDER, PROVIDER_CONFIG_FILE
from marram.kube.kubeconfig import kubeconfig

CONTAINERD_SOCKET = "/run/containerd/containerd.sock"
PKI = "/etc/kubernetes/pki"
CA_FILE = f"{PKI}/ca.crt"
# Its identity as a client. Under these names it is also its first as a server.
KEY_FILE = f"{PKI}/kubelet-server.key"
CERTIFICATE_FILE = f"{PKI}/kubelet-server.crt"
ROTATED_FILE = f"{PKI}/kubelet-server-current.pem"
CONFIG_FILE = "/etc/kubernetes/kubelet/config.json"
KUBECONFIG_FILE = "/var/lib/kubelet/kubeconfig"

IMAGES = ["ctr", "--namespace=k8s.io", "images"]
IMPORT_IMAGES = [*IMAGES, "import", "/usr/share/marram/images.tar"]
BUILT_IN_PREFIX = "marram.internal/"
PINNED = "io.cri-containerd.pinned=pinned"
TAINTS_FLAG = "--register-with-taints="

CONTAINERD_CONFIG = f"""\
version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "marram.internal/pause:1"
# A machine may lack the right to lower scores, and must not load profiles into the host's kernel.
restrict_oom_score_adj = true
disable_apparmor = true
# Otherwise a power cut leaves an image that counts as pulled, and whose files are empty.
image_pull_with_sync_fs = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/opt/cni/bin"
conf_dir = "/etc/cni/net.d"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
privileged_without_host_devices = true

[plugins."io.containerd.grpc.v1.cri".registry]
config_path = "/etc/containerd/certs.d:{HOSTS_FOLDER}"
"""


def kubelet_config(cluster_dns: str, max_pods: int, provider_id: str) -> dict[str, Any]:
    return {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": CA_FILE}, "webhook": {"enabled": False}},
        # It would go on showing an old `tlsCertFile` to those who call it by its address.
        "serverTLSBootstrap": True,
        "containerRuntimeEndpoint": f"unix://{CONTAINERD_SOCKET}",
        "clusterDNS": [cluster_dns],
        "clusterDomain": "cluster.local",
        "maxPods": max_pods,
        "providerID": provider_id,
        "cgroupDriver": "cgroupfs",
        "failSwapOn": False,
        "serializeImagePulls": False,
        # A volume is mounted only after this loop has reported it in use. It writes on a change.
        "nodeStatusUpdateFrequency": "500ms",
        "nodeStatusReportFrequency": "5m",
        # kube-proxy runs on nftables, and has no use for these.
        "makeIPTablesUtilChains": False,
        "evictionHard": {
            "memory.available": "100Mi",
            "nodefs.available": "10%",
            "nodefs.inodesFree": "5%",
        },
    }


def merged(base: Any, changes: Any) -> Any:
    """As nodeadm merges configuration: maps key by key, and anything else whole."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: merged(base.get(key), value) for key, value in changes.items()}


def with_taints_joined(flags: list[str]) -> list[str]:
    """A kubelet adds up its label flags, but heeds only the last for taints."""
    taints = [flag.removeprefix(TAINTS_FLAG) for flag in flags if flag.startswith(TAINTS_FLAG)]
    joined = ",".join(dict.fromkeys(filter(None, ",".join(taints).split(","))))
    others = [flag for flag in flags if not flag.startswith(TAINTS_FLAG)]
    return [*others, TAINTS_FLAG + joined] if joined else others


def node_kubeconfig(server: str) -> str:
    return kubeconfig(
        {"server": server, "certificate-authority": CA_FILE},
        {"client-certificate": CERTIFICATE_FILE, "client-key": KEY_FILE},
    )


def kubelet_command(name: str, address: str, labels: dict[str, str]) -> list[str]:
    return [
        "kubelet",
        f"--config={CONFIG_FILE}",
        f"--kubeconfig={KUBECONFIG_FILE}",
        f"--cert-dir={PKI}",
        f"--hostname-override={name}",
        f"--node-ip={address}",
        f"--image-credential-provider-config={PROVIDER_CONFIG_FILE}",
        f"--image-credential-provider-bin-dir={PROVIDER.parent}",
        "--node-labels=" + ",".join(f"{key}={value}" for key, value in labels.items()),
    ]
