"""A control plane member's certificates, configuration files and command lines."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from ipaddress import IPv4Network

from marram.host.api_server_options import CONFIG, Option
from marram.kube.kubeconfig import kubeconfig
from marram.linux.programs import Program
from marram.pki.certificates import CERTIFICATE_LIFETIME, Identity, Subject, issue, new_authority

ETCD_PORT = 2379
API_PORT = 443
CLUSTER_NAMES = (
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
)
SIGNERS = {
    "apiserver": "ca",
    "kubelet-client": "ca",
    "controller-manager": "ca",
    "scheduler": "ca",
    "etcd": "etcd-ca",
    "proxy": "proxy-ca",
}
"""Each certificate's authority, by the names of their files."""


@dataclass(frozen=True)
class ControlPlane:
    authority: Identity
    service_account_key: str
    service_cidr: str
    endpoint_name: str
    address: str
    """In the VPC."""
    management_address: str
    issuer: str
    options: Sequence[Option]
    lifetime: timedelta = CERTIFICATE_LIFETIME
    """Of its certificates."""

    def files(self) -> dict[str, str]:
        """Everything that goes into `CONFIG`."""
        files = {"service-account.key": self.service_account_key}
        for name, identity in self._identities().items():
            files |= {f"{name}.crt": identity.certificate, f"{name}.key": identity.key}
        for component in ("controller-manager", "scheduler"):
            files[f"{component}.kubeconfig"] = kubeconfig(
                {"server": "https://127.0.0.1", "certificate-authority": f"{CONFIG}/ca.crt"},
                {
                    "client-certificate": f"{CONFIG}/{component}.crt",
                    "client-key": f"{CONFIG}/{component}.key",
                },
            )
        for option in self.options:
            files |= option.files
        return files | {"programs.json": json.dumps(self.programs())}

    def programs(self) -> list[Program]:
        return [
            Program(name="etcd", command=_etcd(), port=ETCD_PORT),
            Program(
                name="kube-apiserver",
                command=self._api_server(),
                port=API_PORT,
                ready_path="/readyz",
            ),
            Program(name="kube-controller-manager", command=_controllers(self.lifetime)),
            Program(name="kube-scheduler", command=_component("scheduler")),
        ]

    def _identities(self) -> dict[str, Identity]:
        # The last two are apart, so that no node's or user's certificate is good for etcd or as the
        # front proxy. Nothing outside the member needs them to last.
        authorities = {
            "ca": self.authority,
            "etcd-ca": new_authority("etcd"),
            "proxy-ca": new_authority("front-proxy"),
        }
        service_address = str(IPv4Network(self.service_cidr)[1])
        subjects = {
            "apiserver": Subject(
                "kube-apiserver",
                dns_names=(self.endpoint_name, *CLUSTER_NAMES),
                addresses=("127.0.0.1", service_address, self.address, self.management_address),
            ),
            "kubelet-client": Subject("kube-apiserver-kubelet-client", ("system:masters",)),
            "controller-manager": Subject("system:kube-controller-manager"),
            "scheduler": Subject("system:kube-scheduler"),
            "etcd": Subject("etcd", addresses=("127.0.0.1",)),
            "proxy": Subject("front-proxy-client"),
        }
        return authorities | {
            name: issue(authorities[signer], subjects[name], self.lifetime)
            for name, signer in SIGNERS.items()
        }

    def _api_server(self) -> list[str]:
        return [
            "kube-apiserver",
            f"--secure-port={API_PORT}",
            f"--advertise-address={self.address}",
            f"--service-cluster-ip-range={self.service_cidr}",
            f"--tls-cert-file={CONFIG}/apiserver.crt",
            f"--tls-private-key-file={CONFIG}/apiserver.key",
            f"--client-ca-file={CONFIG}/ca.crt",
            f"--etcd-servers=https://127.0.0.1:{ETCD_PORT}",
            f"--etcd-cafile={CONFIG}/etcd-ca.crt",
            f"--etcd-certfile={CONFIG}/etcd.crt",
            f"--etcd-keyfile={CONFIG}/etcd.key",
            f"--kubelet-certificate-authority={CONFIG}/ca.crt",
            f"--kubelet-client-certificate={CONFIG}/kubelet-client.crt",
            f"--kubelet-client-key={CONFIG}/kubelet-client.key",
            "--kubelet-preferred-address-types=InternalIP",
            f"--service-account-issuer={self.issuer}",
            f"--service-account-jwks-uri={self.issuer}/keys",
            "--api-audiences=https://kubernetes.default.svc",
            f"--service-account-key-file={CONFIG}/service-account.key",
            f"--service-account-signing-key-file={CONFIG}/service-account.key",
            f"--requestheader-client-ca-file={CONFIG}/proxy-ca.crt",
            "--requestheader-allowed-names=front-proxy-client",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
            f"--proxy-client-cert-file={CONFIG}/proxy.crt",
            f"--proxy-client-key-file={CONFIG}/proxy.key",
            # With no kube-proxy here, webhooks and aggregated APIs are reached at their pods.
            "--enable-aggregator-routing",
            "--enable-admission-plugins=NodeRestriction,ExtendedResourceToleration",
            "--allow-privileged",
            "--profiling=false",
            *(flag for option in self.options for flag in option.flags),
        ]


def _etcd() -> list[str]:
    peer = "https://127.0.0.1:2380"
    tls = [
        f"cert-file={CONFIG}/etcd.crt",
        f"key-file={CONFIG}/etcd.key",
        f"trusted-ca-file={CONFIG}/etcd-ca.crt",
        "client-cert-auth",
    ]
    return [
        "etcd",
        "--data-dir=/var/etcd",
        f"--listen-client-urls=https://127.0.0.1:{ETCD_PORT}",
        f"--advertise-client-urls=https://127.0.0.1:{ETCD_PORT}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
        *(f"--{side}{flag}" for side in ("", "peer-") for flag in tls),
        # A lone member still waits out an election before it serves.
        "--heartbeat-interval=10",
        "--election-timeout=100",
        "--experimental-watch-progress-notify-interval=5s",
    ]


def _component(name: str) -> list[str]:
    return [
        f"kube-{name}",
        f"--kubeconfig={CONFIG}/{name}.kubeconfig",
        # With one member, an election only delays a restart.
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=500",
        "--kube-api-burst=1000",
    ]


def _controllers(lifetime: timedelta) -> list[str]:
    return [
        *_component("controller-manager"),
        "--use-service-account-credentials",
        f"--root-ca-file={CONFIG}/ca.crt",
        f"--service-account-private-key-file={CONFIG}/service-account.key",
        f"--cluster-signing-cert-file={CONFIG}/ca.crt",
        f"--cluster-signing-key-file={CONFIG}/ca.key",
        f"--cluster-signing-duration={lifetime.total_seconds():.0f}s",
        "--flex-volume-plugin-dir=/var/flex",
    ]
