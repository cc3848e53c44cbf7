"""What goes into each layer of the cache.

A layer's folder is named by a hash of its recipe, so a changed pin makes a new folder and running
machines keep the old one. Raise a recipe's `revision` when its build steps change.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

CHANNEL = "conda-forge"
PLATFORM = "linux-64"


@dataclass(frozen=True)
class Package:
    """A conda package, and the files to take from it."""

    archive: str
    sha256: str
    files: tuple[str, ...]


@dataclass(frozen=True)
class Recipe:
    name: str
    revision: int
    inputs: tuple[str | Package, ...]

    @property
    def packages(self) -> list[Package]:
        return [each for each in self.inputs if isinstance(each, Package)]

    @property
    def folder_name(self) -> str:
        return f"{self.name}-{hashlib.sha256(repr(self).encode()).hexdigest()[:12]}"


DEBIAN_SUITE = "trixie"
DEBIAN_PACKAGES = (
    "busybox-static",
    "ca-certificates",
    "catatonit",
    "conntrack",
    "containerd",
    "curl",
    "e2fsprogs",
    "etcd-client",
    "etcd-server",
    "git",
    "haproxy",
    "iproute2",
    "iptables",
    "jq",
    "mount",
    "nftables",
    "openssh-client",
    "openssh-server",
    "openssl",
    "procps",
    "python3",
    "python3-botocore",
    "python3-grpclib",
    "python3-httpx",
    "python3-msgspec",
    "python3-protobuf",
    "python3-structlog",
    "python3-yaml",
    "runc",
    "sudo",
    "util-linux",
    "xfsprogs",
)
DEBIAN = Recipe("debian", 1, (DEBIAN_SUITE, *DEBIAN_PACKAGES))

COREDNS = Package(
    "coredns-1.8.4-ha8f183a_0.tar.bz2",
    "c08a38880c25d4e5ac2be81f308530d3be55a25b7ee6cbeea67552a449273c7e",
    ("bin/coredns",),
)
CNI_PLUGINS = Package(
    "cni-plugins-1.3.0-ha8f183a_0.conda",
    "0bc7985c802700112d0e6de90bebf300518a7bf68d2767b5654ce7f90bc98245",
    ("lib/cni/ptp", "lib/cni/host-local", "lib/cni/loopback", "lib/cni/portmap"),
)
HELM_PACKAGE = Package(
    "kubernetes-helm-3.19.0-h519d9b9_0.conda",
    "fe3c66055645592d83f85603ad03392cb1df5fa205786f6b3dd5e8548009a899",
    ("bin/helm",),
)
KUSTOMIZE_PACKAGE = Package(
    "kustomize-5.8.1-ha8f183a_0.conda",
    "be2209a7226f840c39efa6a794706dbabcea5638fa4c31c658b513a95d3c8856",
    ("bin/kustomize",),
)
SYSTEM_PROGRAMS = (COREDNS, HELM_PACKAGE, KUSTOMIZE_PACKAGE)
SYSTEM = Recipe("system", 1, (DEBIAN.folder_name, *SYSTEM_PROGRAMS, CNI_PLUGINS))

# Debian's runc would evict Docker's package from the host, so the host runs this one.
RUNC = Recipe(
    "runc",
    1,
    (
        Package(
            "runc-1.4.1-hc050d84_0.conda",
            "6966bf948a415cb97c4858720245dfe7083d9ecbd3a5260671bb65f92c891250",
            ("bin/runc",),
        ),
        Package(
            "libseccomp-2.6.0-hb03c661_0.conda",
            "5702c323cc6e1b9327f4f2aad32269301a4189944cdc847ee3ac9d6f96694d24",
            ("lib/libseccomp.so.2",),
        ),
    ),
)


def _kubernetes(version: str, build: str, *, server: str, node: str, client: str) -> Recipe:
    def package(part: str, sha256: str, *programs: str) -> Package:
        files = tuple(f"bin/{program}" for program in programs)
        return Package(f"kubernetes-{part}-{version}-{build}.conda", sha256, files)

    packages = (
        package("server", server, "kube-apiserver", "kube-controller-manager", "kube-scheduler"),
        package("node", node, "kubelet", "kube-proxy"),
        package("client", client, "kubectl"),
    )
    return Recipe(f"kubernetes-{version}", 1, packages)


KUBERNETES: Mapping[str, Recipe] = {
    "1.32": _kubernetes(
        "1.32.3",
        "h6d84b8b_0",
        server="2eef4c59ad4505b7b42c3e5aff72bb62fffa1d1c58f8ed8c90a339ff5f58cf6d",
        node="063ee1d817ee574d52bc037651c96b7dcb7c832fc228fb705bc52a88fec86786",
        client="387729132844fb0c71fce73adeb1502a05d52b1ec94299d3794b7d842e96cc0c",
    ),
    "1.33": _kubernetes(
        "1.33.4",
        "hc050d84_0",
        server="a961963d4f91b4763933e3ca79fe67572a9a3a3826b1dfea4e159d0aca2f4cb9",
        node="9b18045f00f969cfd1691a7744bdd536e531c80b01178b73fadfc3fc181cb8aa",
        client="70e226ee1a834aa3d9d7010cdeebc5f51f52b0c370fb34e62a8ff1c8b4af32a1",
    ),
    "1.34": _kubernetes(
        "1.34.3",
        "h6950dcc_0",
        server="631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        node="d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
        client="1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
    ),
}
