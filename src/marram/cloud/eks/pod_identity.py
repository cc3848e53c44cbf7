"""Pod Identity associations: which role the pods of a service account get."""

import re
import secrets
from collections.abc import Mapping
from datetime import datetime

import msgspec

from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.eks.records import Cluster, eks_arn
from marram.cloud.iam.records import Role
from marram.cloud.record import Record, now
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown

PODS_SERVICE = "pods.eks.amazonaws.com"
"""The principal that roles trust, and the audience of the pods' tokens."""
MAX_ASSOCIATIONS = 5000

_LABEL = r"[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_NAMESPACE = re.compile(_LABEL)
_SERVICE_ACCOUNT = re.compile(rf"{_LABEL}(?:\.{_LABEL})*")


class PodIdentityAssociation(Record, frozen=True, kw_only=True):
    """Owned by its cluster, or by the add-on that it was made for."""

    kind = "pod-identity-association"

    cluster_id: str
    cluster_name: str
    namespace: str
    service_account: str
    role_arn: str
    target_role_arn: str | None = None
    """A role that the first one then assumes, and that the pods get instead."""
    disable_session_tags: bool = False
    policy: str | None = None
    """A session policy, for the role that the pods get."""
    modified: datetime = msgspec.field(default_factory=now)

    @property
    def arn(self) -> str:
        resource = f"podidentityassociation/{self.cluster_name}/{self.id}"
        return eks_arn(self.region, self.account, resource)

    @property
    def external_id(self) -> str:
        """What the target role's trust policy sees as `sts:ExternalId`."""
        cluster = f"{self.region}/{self.account}/{self.cluster_name}"
        return f"{cluster}/{self.namespace}/{self.service_account}"


def association_for(
    tx: Transaction, cluster_id: str, namespace: str, service_account: str
) -> PodIdentityAssociation | None:
    return tx.find(
        PodIdentityAssociation,
        cluster_id=cluster_id,
        namespace=namespace,
        service_account=service_account,
        deleting=False,
    )


def associate(
    tx: Transaction,
    cluster: Cluster,
    namespace: str,
    service_account: str,
    role: Role,
    *,
    owner: Record | None = None,
    tags: Mapping[str, str] | None = None,
) -> PodIdentityAssociation:
    """Checks the names and the role's trust policy. Whether it may be passed is the caller's."""
    _check_name("namespace", namespace, _NAMESPACE, 63)
    _check_name("service account", service_account, _SERVICE_ACCOUNT, 253)
    check_trust(role)
    if present := association_for(tx, cluster.id, namespace, service_account):
        message = f"Association already exists: {present.id} is for {namespace}/{service_account}."
        raise AwsError("ResourceInUseException", message)
    if len(tx.all(PodIdentityAssociation, cluster_id=cluster.id)) >= MAX_ASSOCIATIONS:
        message = f"The cluster {cluster.name} already has {MAX_ASSOCIATIONS} associations."
        raise AwsError("ResourceLimitExceededException", message)
    return tx.put(
        PodIdentityAssociation(
            id=f"a-{secrets.token_hex(9)[:17]}",
            account=cluster.account,
            region=cluster.region,
            owner=(owner or cluster).key,
            tags=dict(tags or {}),
            cluster_id=cluster.id,
            cluster_name=cluster.name,
            namespace=namespace,
            service_account=service_account,
            role_arn=role.arn,
        )
    )


def check_trust(role: Role) -> None:
    if f'"{PODS_SERVICE}"' not in role.trust_policy:
        raise invalid_parameter(f"The trust policy of {role.arn} does not allow {PODS_SERVICE}.")


def _check_name(what: str, name: str, pattern: re.Pattern[str], limit: int) -> None:
    if len(name) > limit or not pattern.fullmatch(name):
        raise invalid_parameter(f"{shown(name)} is not a name that a Kubernetes {what} can have.")
