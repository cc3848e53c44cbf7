"""Access entries: who an IAM principal is in a cluster, and what access policies let it do."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

import msgspec

from marram.cloud.ec2.records import Instance
from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.eks.records import Cluster
from marram.cloud.iam.callers import Caller
from marram.cloud.iam.records import Role
from marram.cloud.record import Record, now
from marram.cloud.transaction import Transaction

CLUSTER_ADMIN_POLICY = "arn:aws:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy"
NODE_USER_PREFIX = "system:node:"
NODE_GROUP = "system:nodes"


@dataclass(frozen=True, slots=True)
class Action:
    """What Kubernetes asks about. A request for a plain path has only a verb."""

    verb: str = ""
    group: str = ""
    resource: str = ""
    subresource: str = ""
    namespace: str = ""


ACCESS_POLICIES: Mapping[str, Callable[[Action], bool]] = {
    CLUSTER_ADMIN_POLICY: lambda action: True,
}


class AssociatedPolicy(msgspec.Struct, frozen=True, kw_only=True):
    arn: str
    namespaces: tuple[str, ...] | None = None
    """None for the whole cluster. A name that ends in `*` is a prefix."""
    associated: datetime = msgspec.field(default_factory=now)

    def allows(self, action: Action) -> bool:
        return self._covers(action.namespace) and ACCESS_POLICIES[self.arn](action)

    def _covers(self, namespace: str) -> bool:
        if self.namespaces is None:
            return True
        return bool(namespace) and any(
            namespace.startswith(name[:-1]) if name.endswith("*") else namespace == name
            for name in self.namespaces
        )


class AccessEntry(Record, frozen=True, kw_only=True):
    """Owned by its cluster, which has at most one for each principal's ARN."""

    kind = "access-entry"

    cluster_id: str
    principal_arn: str
    principal_id: str
    """A principal that is made again under the same name has another id, and no access."""
    type: Literal["STANDARD", "EC2_LINUX"]
    username: str
    """May hold `{{SessionName}}` or `{{EC2PrivateDNSName}}`."""
    groups: tuple[str, ...] = ()
    policies: tuple[AssociatedPolicy, ...] = ()
    for_nodegroups: bool = False
    """Whether it goes with the last node group that has its role."""


def entry_for(tx: Transaction, cluster: Cluster, principal_id: str) -> AccessEntry | None:
    return tx.find(AccessEntry, cluster_id=cluster.id, principal_id=principal_id, deleting=False)


def username_of(entry: AccessEntry, session_name: str, instance: Instance | None) -> str:
    name = entry.username.replace("{{SessionName}}", session_name.replace("@", "-"))
    return name.replace("{{EC2PrivateDNSName}}", instance.hostname) if instance else name


def admit_creator(tx: Transaction, cluster: Cluster, creator: Caller) -> None:
    is_session = creator.session_name is not None
    username = creator.arn.rpartition("/")[0] + "/{{SessionName}}" if is_session else creator.arn
    entry = _entry(cluster, creator.principal_arn, creator.principal_id, "STANDARD", username)
    tx.update(entry, policies=(AssociatedPolicy(arn=CLUSTER_ADMIN_POLICY),))


def admit_nodes(tx: Transaction, cluster: Cluster, role: Role) -> None:
    """Let the instances that have `role` join as nodes."""
    entry = tx.find(AccessEntry, cluster_id=cluster.id, principal_arn=role.arn)
    if entry is None:
        username = NODE_USER_PREFIX + "{{EC2PrivateDNSName}}"
        entry = _entry(cluster, role.arn, role.id, "EC2_LINUX", username)
        tx.update(entry, groups=(NODE_GROUP,), for_nodegroups=True)
    elif entry.type == "EC2_LINUX":
        tx.update(entry, principal_id=role.id)
    else:
        raise invalid_parameter(
            f"The role {role.arn} has a {entry.type} access entry in cluster {cluster.name}, "
            "so it cannot be a node role there too. Give the nodes a role of their own."
        )


def _entry(
    cluster: Cluster,
    principal_arn: str,
    principal_id: str,
    type: Literal["STANDARD", "EC2_LINUX"],
    username: str,
) -> AccessEntry:
    return AccessEntry(
        id=str(uuid.uuid4()),
        account=cluster.account,
        region=cluster.region,
        owner=cluster.key,
        cluster_id=cluster.id,
        principal_arn=principal_arn,
        principal_id=principal_id,
        type=type,
        username=username,
    )
