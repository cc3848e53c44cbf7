"""The records of a cluster and its control plane."""

from collections.abc import Iterable
from datetime import datetime
from ipaddress import IPv4Network
from typing import Literal

import msgspec

from marram.cloud.ec2.records import NetworkInterface, PublicAddress, Subnet
from marram.cloud.installation import ServiceAddress
from marram.cloud.record import Record
from marram.cloud.transaction import Transaction
from marram.pki.certificates import Identity

ETCD_PORT = 2379
ETCD_PEER_PORT = 2380

Stage = Literal["alone", "founding", "planned", "learning", "voting", "leaving"]
"""A member's place in its cluster's etcd.

One that is `alone` listens for no peer and holds no election. A `founding` one does both, and has
the data that others will join. A `planned` one is not yet known to etcd, and runs nothing.
"""


class Issue(msgspec.Struct, frozen=True):
    """One item of `health.issues`, under a code that EKS has for that kind of resource."""

    code: str
    message: str
    resource_ids: tuple[str, ...] = ()


class Encryption(msgspec.Struct, frozen=True):
    key_arn: str
    wrapped_data_key: bytes
    """Encrypts the Secrets, and is itself encrypted by the KMS key."""


class Cluster(Record, frozen=True, kw_only=True):
    """Its `id` is 32 hex digits, which also begin its endpoint's name."""

    kind = "cluster"

    name: str
    version: str
    """The one that its API server was last seen ready at."""
    next_version: str | None = None
    """The one that its members are moving to."""
    vpc_id: str
    service_cidr: str
    endpoint_name: str
    interface_id: str
    """The control plane's interface in the VPC, which outlives members.

    A cluster's first and only member has it as its own. Once there have been others, it is attached
    to the cluster itself, and its address leads to whichever member serves.
    """
    public_address: str | None
    """None when public access is off."""
    public_access_cidrs: tuple[str, ...] = ("0.0.0.0/0",)
    private_access: bool = False
    role_arn: str
    subnet_ids: tuple[str, ...]
    security_group_id: str
    """The group made for the cluster, which its control plane and its managed nodes share."""
    extra_group_ids: tuple[str, ...] = ()
    authentication_mode: str = "CONFIG_MAP"
    creator_is_admin: bool = True
    support_type: str = "EXTENDED"
    issuer: str
    """The URL in its service accounts' tokens."""
    log_types: tuple[str, ...] = ()
    zonal_shift: bool | None = None
    deletion_protection: bool = False
    encryption: Encryption | None = None
    host_access: bool = False
    """Whether this host reaches the endpoint although it is private."""
    serial: int = 0
    """Counts its updates, so that members can say which one they have put into effect."""
    deadline: datetime
    """When its creation fails, if it is not ready by then."""

    @property
    def arn(self) -> str:
        return eks_arn(self.region, self.account, f"cluster/{self.name}")

    @property
    def running_version(self) -> str:
        """The one that its members should run."""
        return self.next_version or self.version

    @property
    def dns_address(self) -> str:
        """The address of the kube-dns Service."""
        return str(IPv4Network(self.service_cidr)[10])

    def uses(self) -> Iterable[str]:
        return map(Subnet.key_of, self.subnet_ids)


class ClusterStatus(Record, frozen=True, kw_only=True):
    """A cluster as its controller last saw it, under the same id."""

    kind = "cluster-status"

    state: Literal["CREATING", "ACTIVE", "FAILED"] = "CREATING"
    serving: bool = False
    """Whether its API server was ready when last asked."""
    issues: tuple[Issue, ...] = ()
    host_failing_since: datetime | None = None
    first_served: datetime | None = None
    creation_ended: datetime | None = None


class IdentityProvider(Record, frozen=True, kw_only=True):
    """An outside OIDC issuer whose tokens a cluster takes. The cluster owns it."""

    kind = "identity-provider"

    cluster_id: str
    cluster_name: str
    name: str
    issuer_url: str
    client_id: str
    username_claim: str | None = None
    username_prefix: str | None = None
    groups_claim: str | None = None
    groups_prefix: str | None = None
    required_claims: dict[str, str] = {}
    leaving: bool = False
    """Disassociated, but perhaps still known to the API server."""

    @property
    def arn(self) -> str:
        resource = f"identityproviderconfig/{self.cluster_name}/oidc/{self.name}/{self.id}"
        return eks_arn(self.region, self.account, resource)


class ClusterKeys(Record, frozen=True, kw_only=True):
    """Under the cluster's id. Keys and certificates are PEM."""

    kind = "cluster-keys"
    secret = True

    ca_certificate: str
    ca_key: str
    service_account_key: str
    webhook_token: str
    """What the API server shows to Marram's webhooks."""
    shared_authorities: dict[str, Identity] = {}
    """Those of etcd and of the front proxy, once there have been several members."""

    @property
    def authority(self) -> Identity:
        return Identity(self.ca_certificate, self.ca_key)


class Member(Record, frozen=True, kw_only=True):
    """One copy of etcd, the API server, the controller manager and the scheduler."""

    kind = "member"

    cluster_id: str
    host_id: str
    interface_id: str
    management_address: str
    """Where Marram reaches its API server, on port 443."""
    public_address: str | None = None
    """The cluster's, which no other may be given until this member has let go of it."""
    stopped: bool = False
    """Whether it should keep its data and addresses, and run nothing."""
    stage: Stage = "alone"
    shared_interface_id: str | None = None
    """The cluster's, whose address it also holds, unless that is its own."""

    @property
    def peer_url(self) -> str:
        """Which is how etcd knows it, unless it is alone."""
        return peer_url(self.management_address)

    @property
    def votes(self) -> bool:
        """Whether it has the cluster's data, and is to keep it."""
        return self.stage in ("alone", "founding", "voting") and not self.deleting

    def uses(self) -> Iterable[str]:
        return [
            NetworkInterface.key_of(self.interface_id),
            NetworkInterface.key_of(self.shared_interface_id or self.interface_id),
            ClusterKeys.key_of(self.cluster_id),
            ServiceAddress.key_of(self.management_address),
            *([PublicAddress.key_of(self.public_address)] if self.public_address else []),
        ]


class MemberStatus(Record, frozen=True, kw_only=True):
    """A member as its host last saw it, under the same id. Only the host writes it.

    The host writes it before it makes anything, and deletes it when nothing is left. The leader
    deletes it for a host that is lost.
    """

    kind = "member-status"

    running: bool
    """Whether its sandbox runs. The API server itself says whether it is ready."""
    serial: int = 0
    """The cluster's `serial` that it runs with."""
    problem: str | None = None
    """Why the last start failed. The host keeps trying."""
    stopped: bool = False
    """Whether it was asked to stop, and has."""
    ready: bool = False
    """Whether its API server answers its host. Nobody asks one that is `alone`."""
    unready_since: datetime | None = None
    """Only the time counts in which the other members serve."""

    def uses(self) -> Iterable[str]:
        return [Member.key_of(self.id)]


def cluster_status(tx: Transaction, cluster: Cluster) -> ClusterStatus:
    return tx.get(ClusterStatus, cluster.id) or ClusterStatus(id=cluster.id, owner=cluster.key)


def peer_url(address: str) -> str:
    return f"https://{address}:{ETCD_PEER_PORT}"


def member_console_blob(member_id: str) -> str:
    return f"console/{member_id}"


def authenticator_blob(cluster_id: str) -> str:
    return f"authenticator/{cluster_id}"


def eks_arn(region: str, account: str, resource: str) -> str:
    return f"arn:aws:eks:{region}:{account}:{resource}"
