"""The baseline: Marram's binaries, flags, images and order, started by a plain script.

It has no API, store, IAM, firewall, metadata service, VPC resolver, supervisor or aws-node pod.
The control plane runs in a chroot, and nodes are handed their certificates.
"""

import json
import os
import shlex
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from benchmarks.finish_line import poll, resolve_a_service, watch
from marram.controllers.manifests import coredns, kube_proxy
from marram.controllers.manifests.parts import Target
from marram.guest import kubelet, pod_network, registries
from marram.guest.kernel import KUBELET_SYSCTLS
from marram.guest.readiness import answers, listens
from marram.host.api_server_options import WITHOUT_IAM
from marram.host.control_plane import ControlPlane
from marram.kube.objects import path_of
from marram.linux.commands import run
from marram.linux.namespaces import Namespace
from marram.linux.network import ip, set_sysctls
from marram.linux.oci import Spec
from marram.linux.runc import Runc
from marram.pki.certificates import Subject, issue, new_authority, new_key
from marram.pki.tls import client_context

GATEWAY, API, DNS = "10.0.0.1", "10.0.0.4", "172.20.0.10"
NODES = {"one": ("10.0.0.11", "10.0.1.0/24"), "two": ("10.0.0.12", "10.0.2.0/24")}

NODE_INIT = """
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    mkdir /sys/fs/cgroup/init
    echo 1 >/sys/fs/cgroup/init/cgroup.procs
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
fi
mount --make-rshared /
containerd &
for file in /sysctl/*/* /sysctl/*/*/*; do
    [ -d $file ] || busybox mount --bind $file /proc/sys/${{file#/sysctl/}}
done
ln -s /dev/null /dev/kmsg
echo 1 >/proc/sys/net/ipv4/ip_forward
nft -f /firewall
install -D /provider {provider}
install -D /provider.json {provider_config}
until [ -S {socket} ]; do sleep 0.01; done
{import_images}
{pause}
exec {kubelet}
"""
SIGNAL = "/var/lib/kubelet/start-the-kubelet"
"""A named pipe, on which a node that starts together with the control plane waits."""


def bare_launch(folder: Path, cache, minor, together=False, eager=False):
    """Seconds until the control plane is ready, the nodes are Ready, and the pod has its answer.

    Nodes that start together with it hold their kubelets until the API server is ready. Eager ones
    wait only for its first answer, as Marram's do.
    """
    layers = cache.layers(minor)
    folder.mkdir()
    with ExitStack() as undo:
        undo.callback(shutil.rmtree, folder)
        router = _namespace(undo, folder / "router")
        with router.entered():
            ip(f"address add {GATEWAY}/32 dev lo")
            set_sysctls({"ipv4/ip_forward": 1})

        start = time.monotonic()
        authority = new_authority("kubernetes")
        admin = issue(authority, Subject("admin", ("system:masters",)))
        tls = client_context(authority.certificate, admin)
        api = undo.enter_context(httpx.Client(base_url=f"https://{API}", verify=tls, timeout=60))
        runc = Runc(cache.runc, folder / "runc", f"marram-bare{os.getpid()}")

        def start_node(name):
            return _start_node(folder / name, undo, runc, router, layers, authority, together)

        def start_early_node(name):
            signal = start_node(name)
            if eager:
                with router.entered():
                    poll(lambda: answers(443, API))
                signal.write(b"\n")
            return signal

        with ThreadPoolExecutor() as pool:
            early = pool.map(start_early_node, NODES if together else ())
            _start_control_plane(undo, folder, router, layers, authority, api)
            for signal in early:
                signal.write(b"\n")
            _apply_addons(router, api)
            control_plane = time.monotonic() - start
            list(pool.map(start_node, () if together else NODES))
        with router.entered():
            ready = set()
            for node in watch(api, "/api/v1/nodes"):
                conditions = {each["type"]: each["status"] for each in node["status"]["conditions"]}
                if conditions["Ready"] == "True":
                    ready.add(node["metadata"]["name"])
                if ready == NODES.keys():
                    break
            nodes = time.monotonic() - start
            return control_plane, nodes, resolve_a_service(api) - start


def _namespace(undo, path):
    namespace = Namespace(path)
    namespace.create()
    undo.callback(namespace.delete)
    return namespace


def _plug(undo, router, path, address, *routed):
    namespace, link = _namespace(undo, path), address.replace(".", "-")
    with router.entered(), namespace.reference() as inner:
        routes = (f"route add {to} via {address} dev {link} onlink" for to in (address, *routed))
        ip(f"link add {link} up type veth peer eth0 netns {inner}", *routes)
    with namespace.entered():
        default = f"route add default via {GATEWAY} dev eth0 onlink"
        ip(f"address add {address}/32 dev eth0", "link set eth0 up", default)
    return namespace


def _write(root, files):
    for name, text in files.items():
        path = root / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def _start_control_plane(undo, folder, router, layers, authority, api):
    plane = ControlPlane(
        authority, new_key(), "172.20.0.0/16", "bare", API, API, "https://bare", [WITHOUT_IAM]
    )
    root = folder / "root"
    _write(folder / "mnt", plane.files())
    root.mkdir()
    (folder / "var").mkdir()
    run("mount", "-t", "overlay", "-o", "lowerdir=" + ":".join(map(str, layers)), "overlay", root)
    undo.callback(run, "umount", "--lazy", root)
    for source in (folder / "mnt", folder / "var", Path("/proc")):
        run("mount", "--bind", source, root / source.name)

    def is_ready(path):
        with suppress(httpx.TransportError):
            return api.get(path).is_success

    log = undo.enter_context((folder / "log").open("w"))
    with _plug(undo, router, folder / "control-plane", API).entered():
        for program in plane.programs():
            command = [shutil.which("chroot"), root, *program["command"]]
            process = subprocess.Popen(command, stderr=log, env={"PATH": "/usr/local/bin:/usr/bin"})
            undo.callback(process.wait)
            undo.callback(process.kill)
            if port := program.get("port"):
                poll(lambda port=port: listens(port), 0.01)
            if path := program.get("ready_path"):
                poll(lambda path=path: is_ready(path))


def _apply_addons(router, api):
    def apply(manifest):
        options = {
            "params": {"fieldManager": "bare"},
            "headers": {"content-type": "application/apply-patch+yaml"},
            "content": json.dumps(manifest),
        }
        with router.entered():
            poll(lambda: api.patch(path_of(manifest), **options).is_success)

    target = Target("bare", API, DNS, "bare", "us-east-1", "")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(apply, kube_proxy.manifests(target) + coredns.manifests(target)))


def _start_node(folder, undo, runc, router, layers, authority, waits):
    """Returns its end of SIGNAL."""
    name = folder.name
    address, pods = NODES[name]
    subject = Subject(f"system:node:{name}", ("system:nodes",), addresses=(address,))
    identity = issue(authority, subject)
    network = {
        "pod_cidrs": [pods],
        "subnet_cidr": "10.0.0.0/16",
        "vpc_cidrs": ["10.0.0.0/16"],
        "service_cidr": "172.20.0.0/16",
    }
    provider = registries.provider_config(["*.dkr.ecr.*.amazonaws.com"], name, f"https://{API}")
    files = {
        "/etc/containerd/config.toml": kubelet.CONTAINERD_CONFIG,
        "/etc/resolv.conf": f"nameserver {GATEWAY}\n",
        "/firewall": pod_network.firewall(network, address),
        str(pod_network.ACTIVE): pod_network.cni_config(network, address),
        kubelet.CONFIG_FILE: json.dumps(kubelet.kubelet_config(DNS, 110, name)),
        "/provider.json": json.dumps(provider),
        "/provider": registries.PROVIDER_SCRIPT,
        kubelet.CA_FILE: authority.certificate,
        kubelet.CERTIFICATE_FILE: identity.certificate,
        kubelet.KEY_FILE: identity.key,
        **{f"/sysctl/{key}": f"{value}\n" for key, value in KUBELET_SYSCTLS.items()},
    }
    _write(folder / "upper", files)
    _write(folder, {kubelet.KUBECONFIG_FILE: kubelet.node_kubeconfig(f"https://{API}")})
    (folder / "var/lib/containerd").mkdir()
    os.mkfifo(pipe := folder / SIGNAL.lstrip("/"))
    signal = undo.enter_context(pipe.open("r+b", buffering=0))
    init = NODE_INIT.format(
        pause=f"read _ <{SIGNAL}" if waits else "",
        provider=registries.PROVIDER,
        provider_config=registries.PROVIDER_CONFIG_FILE,
        socket=kubelet.CONTAINERD_SOCKET,
        import_images=shlex.join(kubelet.IMPORT_IMAGES),
        kubelet=shlex.join(kubelet.kubelet_command(name, address, {})),
    )
    spec = Spec(
        command=("catatonit", "--", "sh", "-ec", init),
        layers=layers,
        hostname=name,
        network=_plug(undo, router, folder / "network", address, pods).path,
        console=folder / "console",
        generation="bare",
        privileged=True,
        folders={
            f"/var/lib/{each}": folder / "var/lib" / each for each in ("containerd", "kubelet")
        },
    )
    undo.callback(runc.delete, name)
    runc.start(name, folder, spec)
    return signal
