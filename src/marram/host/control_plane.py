"""A control plane member's certificates, configuration files and command lines."""

import json
from dataclasses import dataclass
from ipaddress import IPv4Network

from marram.kube.kubeconfig import kubeconfig
from marram.linux.programs import Program
from marram.pki.certificates import Identity, Subject, issue, new_authority

CONFIG = "/mnt"
ETCD_PORT = 2379
API_PORT = 443
CLUSTER_NAMES = (
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
)
# How long a deleted key or access entry may still be honoured.
IAM_CACHE = "10s"


@dataclass(frozen=True)
class Webhooks:
    url: str
    server_name: str
    ca_certificate: str
    token: str


@dataclass(frozen=True)
class ControlPlane:
    authority: Identity
    service_account_key: str
    service_cidr: str
    endpoint_name: str
    address: str
    """In the VPC."""
    management_address: str
    webhooks: Webhooks | None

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
        if self.webhooks:
            files |= _webhook_files(self.webhooks)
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
            Program(name="kube-controller-manager", command=_controllers()),
            Program(name="kube-scheduler", command=_component("scheduler")),
        ]

    def _identities(self) -> dict[str, Identity]:
        # These two have authorities of their own, so that no node's or user's certificate is good
        # for them. Nothing outside the member needs them to last.
        etcd, proxy = new_authority("etcd"), new_authority("front-proxy")
        service_address = str(IPv4Network(self.service_cidr)[1])
        server = Subject(
            "kube-apiserver",
            dns_names=(self.endpoint_name, *CLUSTER_NAMES),
            addresses=("127.0.0.1", service_address, self.address, self.management_address),
        )
        clients = {
            "kubelet-client": Subject("kube-apiserver-kubelet-client", ("system:masters",)),
            "controller-manager": Subject("system:kube-controller-manager"),
            "scheduler": Subject("system:kube-scheduler"),
        }
        return {
            "ca": self.authority,
            "apiserver": issue(self.authority, server),
            **{name: issue(self.authority, subject) for name, subject in clients.items()},
            "etcd-ca": Identity(etcd.certificate, key=""),
            "etcd": issue(etcd, Subject("etcd", addresses=("127.0.0.1",))),
            "proxy-ca": Identity(proxy.certificate, key=""),
            "proxy": issue(proxy, Subject("front-proxy-client")),
        }

    def _api_server(self) -> list[str]:
        iam = [
            f"--authentication-token-webhook-config-file={CONFIG}/authenticate.kubeconfig",
            "--authentication-token-webhook-version=v1",
            f"--authentication-token-webhook-cache-ttl={IAM_CACHE}",
            f"--authorization-config={CONFIG}/authorization.json",
        ]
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
            "--service-account-issuer=https://kubernetes.default.svc",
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
            *(iam if self.webhooks else ["--authorization-mode=Node,RBAC"]),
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


def _controllers() -> list[str]:
    return [
        *_component("controller-manager"),
        "--use-service-account-credentials",
        f"--root-ca-file={CONFIG}/ca.crt",
        f"--service-account-private-key-file={CONFIG}/service-account.key",
        f"--cluster-signing-cert-file={CONFIG}/ca.crt",
        f"--cluster-signing-key-file={CONFIG}/ca.key",
        "--flex-volume-plugin-dir=/var/flex",
    ]


def _webhook_files(webhooks: Webhooks) -> dict[str, str]:
    files = {"marram-ca.crt": webhooks.ca_certificate}
    for hook in ("authenticate", "authorize"):
        files[f"{hook}.kubeconfig"] = kubeconfig(
            {
                "server": f"{webhooks.url}/{hook}",
                "tls-server-name": webhooks.server_name,
                "certificate-authority": f"{CONFIG}/marram-ca.crt",
            },
            {"token": webhooks.token},
        )
    iam = {
        "connectionInfo": {
            "type": "KubeConfigFile",
            "kubeConfigFile": f"{CONFIG}/authorize.kubeconfig",
        },
        "subjectAccessReviewVersion": "v1",
        "matchConditionSubjectAccessReviewVersion": "v1",
        # Nodes and service accounts never wait on the Marram service.
        "matchConditions": [{"expression": "!request.user.startsWith('system:')"}],
        "failurePolicy": "NoOpinion",
        "timeout": "5s",
        "authorizedTTL": IAM_CACHE,
        "unauthorizedTTL": "1s",
    }
    files["authorization.json"] = json.dumps(
        {
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "AuthorizationConfiguration",
            "authorizers": [
                {"type": "Node", "name": "node"},
                {"type": "RBAC", "name": "rbac"},
                {"type": "Webhook", "name": "iam", "webhook": iam},
            ],
        }
    )
    return files
