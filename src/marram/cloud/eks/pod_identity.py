"""Which service accounts' pods get a role: by an association, or by an annotation."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

import msgspec

from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.eks.records import Cluster, eks_arn
from marram.cloud.iam.policy.documents import parse_policy
from marram.cloud.iam.policy.evaluation import Decision, Request, evaluate
from marram.cloud.iam.records import Role
from marram.cloud.record import Record, now
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown

PODS_SERVICE = "pods.eks.amazonaws.com"
"""The principal that roles trust, and the audience of the pods' tokens."""
MAX_ASSOCIATIONS = 5000
ROLE_ANNOTATION = "eks.amazonaws.com/role-arn"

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


class AnnotatedAccounts(Record, frozen=True, kw_only=True):
    """Under its cluster's id, the service accounts that name a role for IRSA, as last seen."""

    kind = "annotated-accounts"

    names: tuple[str, ...] = ()
    """Each is `NAMESPACE/NAME`."""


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
    disable_session_tags: bool = False,
) -> PodIdentityAssociation:
    """Checks the names and the role's trust policy. Whether it may be passed is the caller's."""
    _check_name("namespace", namespace, _NAMESPACE, 63)
    _check_name("service account", service_account, _SERVICE_ACCOUNT, 253)
    check_trust(role, tagged=not disable_session_tags)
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
            disable_session_tags=disable_session_tags,
        )
    )


def check_trust(role: Role, *, tagged: bool = True) -> None:
    """Conditions may name a pod, so they are left until one asks."""
    statements = parse_policy(role.trust_policy, trust=True)
    grants = tuple(replace(each, conditions=()) for each in statements if each.allows)
    for action in trusted_actions(tagged):
        request = Request(action, role.arn, {}, [("Service", PODS_SERVICE)])
        if evaluate(grants, request) is not Decision.ALLOW:
            raise invalid_parameter(
                f"Trust policy of the role provided is invalid: that of {role.arn} does not allow "
                f"{action} to the service {PODS_SERVICE}."
            )


def trusted_actions(tagged: bool) -> list[str]:
    return ["sts:AssumeRole", "sts:TagSession"] if tagged else ["sts:AssumeRole"]


def _check_name(what: str, name: str, pattern: re.Pattern[str], limit: int) -> None:
    if len(name) > limit or not pattern.fullmatch(name):
        raise invalid_parameter(f"{shown(name)} is not a name that a Kubernetes {what} can have.")
