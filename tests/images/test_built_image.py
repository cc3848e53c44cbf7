"""The real node image, as `marram setup` built it."""

import platform
import subprocess

import pytest

from marram.daemon.settings import load_settings
from marram.images.cache import Cache
from marram.images.releases import ARCHITECTURE, DEFAULT_MINOR, RELEASES
from marram.images.tools import HELM, KUSTOMIZE

CACHE = Cache(load_settings().cache)

pytestmark = pytest.mark.skipif(
    platform.machine() != ARCHITECTURE,
    reason=f"There is no Kubernetes build for {platform.machine()}.",
)


@pytest.fixture
def in_image(tmp_path):
    """Runs a script in the image, in namespaces that end with it."""

    def run(script, minor=DEFAULT_MINOR):
        enter = """
            mount -t overlay overlay -o "lowerdir=$1" "$2"
            for folder in run tmp var/lib; do mount -t tmpfs tmpfs "$2/$folder"; done
            mount -t proc proc "$2/proc"
            exec chroot "$2" env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin sh -ec "$3"
        """
        lower = ":".join(map(str, CACHE.layers(minor)))
        unshare = ["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child"]
        command = [*unshare, "sh", "-ec", enter, "sh", lower, tmp_path, script]
        return subprocess.check_output(command, text=True, timeout=120)

    return run


@pytest.mark.parametrize("minor", RELEASES)
def test_each_release_has_its_own_programs(in_image, minor):
    servers = "kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy"
    output = in_image(f"for p in {servers}; do $p --version; done; kubectl version --client", minor)
    assert output.count(f"v{RELEASES[minor].version}") == 6


def test_the_system_programs_run(in_image):
    output = in_image("""
        for p in containerd runc etcd nft iptables conntrack curl catatonit mount ps; do
            $p --version
        done
        etcdctl version; ip -V; openssl version; coredns -version
        for p in ptp host-local loopback portmap; do /opt/cni/bin/$p 2>&1; done
    """)
    assert "CoreDNS-1.8.4" in output
    assert "etcd Version: 3.5" in output
    assert output.count("CNI protocol versions supported") == 4


def test_the_hosts_runc_uses_the_library_beside_it():
    library = CACHE.runc.parent.parent / "lib/libseccomp.so.2"
    assert str(library) in subprocess.check_output(["ldd", CACHE.runc], text=True)
    assert "runc version" in subprocess.check_output([CACHE.runc, "--version"], text=True)


def test_nothing_of_the_building_host_is_left(in_image):
    output = in_image("""
        test -d /mnt; cat /etc/resolv.conf /etc/hosts
        find /etc -name hostname -o -name machine-id
    """)
    assert output == ""
    assert not list(CACHE.layers(None)[-1].glob("var/lib/apt/lists/*Packages*"))


def test_python_loads_the_guest_from_bytecode_alone(in_image):
    log = in_image("python3 -Bvc 'import yaml, marram.guest.node, marram.wire.eks_token' 2>&1")
    loaded = [line for line in log.splitlines() if line.startswith("# code object from")]
    assert any("marram/guest/" in line for line in loaded)
    assert all(line.endswith(".pyc'") for line in loaded)


def test_containerd_imports_the_system_images(in_image):
    output = in_image("""
        echo 'version = 2
        disabled_plugins = ["io.containerd.grpc.v1.cri"]' > /tmp/config.toml
        containerd --config /tmp/config.toml 2>/dev/null &
        until test -S /run/containerd/containerd.sock; do sleep 0.05; done
        images="ctr -n k8s.io images"
        $images import --snapshotter native /usr/share/marram/images.tar >&2
        $images list --quiet
        $images mount --snapshotter native marram.internal/busybox:1 /mnt >&2
        chroot /mnt /usr/bin/env sh -c 'id -un; test -k /tmp && readlink /bin/httpd'
    """)
    images = [f"marram.internal/{name}:1" for name in ("busybox", "node-usr", "pause")]
    assert output.split() == [*images, "root", "busybox"]


@pytest.mark.parametrize("tool", [HELM, KUSTOMIZE], ids=lambda tool: tool.name)
def test_the_hosts_tools_are_there_so_that_no_rendering_test_is_skipped(tool):
    name, _, version = tool.name.partition("-")
    assert CACHE.has(tool), "Run `sudo marram setup --all`."
    command = [CACHE.tree(tool) / "bin" / name, "version"]
    assert version in subprocess.check_output(command, text=True, env={})
