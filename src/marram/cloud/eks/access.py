"""Access entries: who an IAM principal is in a cluster, and which access policies it has."""

import uuid
from datetime import datetime
from typing import Literal

import msgspec

from marram.cloud.eks.access_policies import ACCESS_POLICIES, CLUSTER_ADMIN_POLICY, Action
from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.eks.records import Cluster, eks_arn
from marram.cloud.iam.callers import Caller
from marram.cloud.iam.records import Role
from marram.cloud.record import Record, now
from marram.cloud.transaction import Transaction

NODE_USER_PREFIX = "system:node:"
NODE_USERNAME = NODE_USER_PREFIX + "{{EC2PrivateDNSName}}"
NODE_GROUP = "system:nodes"

EntryType = Literal["STANDARD", "EC2_LINUX"]


class AssociatedPolicy(msgspec.Struct, frozen=True, kw_only=True):
    arn: str
    namespaces: tuple[str, ...] | None = None
    """None for the whole cluster. A name that ends in `*` is a prefix."""
    associated: datetime = msgspec.field(default_factory=now)
    modified: datetime | None = None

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
    cluster_name: str = ""
    principal_arn: str
    principal_id: str
    """A principal that is made again under the same name has another id, and no access."""
    type: EntryType
    username: str
    """May hold placeholders, such as `{{SessionName}}`."""
    groups: tuple[str, ...] = ()
    policies: tuple[AssociatedPolicy, ...] = ()
    for_nodegroups: bool = False
    """Whether it goes with the last node group that has its role."""
    modified: datetime | None = None

    @property
    def arn(self) -> str:
        path = f"{self.cluster_name}/{principal_path(self.principal_arn)}/{self.id}"
        return eks_arn(self.region, self.account, f"access-entry/{path}")


def principal_path(arn: str) -> str:
    """`role/ACCOUNT/NAME` or `user/ACCOUNT/NAME`, as in an entry's ARN."""
    # A path may hold colons too.
    *head, resource = arn.split(":", 5)
    account = head[-1] if head else ""
    return f"{resource.partition('/')[0]}/{account}/{resource.rpartition('/')[2]}"


def entry_for(tx: Transaction, cluster: Cluster, principal_id: str) -> AccessEntry | None:
    return tx.find(AccessEntry, cluster_id=cluster.id, principal_id=principal_id, deleting=False)


def new_entry(
    cluster: Cluster, principal_arn: str, principal_id: str, type: EntryType = "STANDARD"
) -> AccessEntry:
    """With the username and the groups that EKS gives by default. It is not yet stored."""
    is_node = type == "EC2_LINUX"
    return AccessEntry(
        id=str(uuid.uuid4()),
        account=cluster.account,
        region=cluster.region,
        owner=cluster.key,
        cluster_id=cluster.id,
        cluster_name=cluster.name,
        principal_arn=principal_arn,
        principal_id=principal_id,
        type=type,
        username=NODE_USERNAME if is_node else _default_username(principal_arn),
        groups=(NODE_GROUP,) if is_node else (),
    )


def admit_creator(tx: Transaction, cluster: Cluster, creator: Caller) -> None:
    entry = new_entry(cluster, creator.principal_arn, creator.principal_id)
    tx.update(entry, policies=(AssociatedPolicy(arn=CLUSTER_ADMIN_POLICY),))


def admit_nodes(tx: Transaction, cluster: Cluster, role: Role) -> None:
    """Let the instances that have `role` join as nodes."""
    entry = tx.find(AccessEntry, cluster_id=cluster.id, principal_arn=role.arn)
    if entry is None:
        tx.update(new_entry(cluster, role.arn, role.id, "EC2_LINUX"), for_nodegroups=True)
    elif entry.type == "EC2_LINUX":
        tx.update(entry, principal_id=role.id)
    else:
        raise invalid_parameter(
            f"The role {role.arn} has a {entry.type} access entry in cluster {cluster.name}, "
            "so it cannot be a node role there too. Give the nodes a role of their own."
        )


def _default_username(principal_arn: str) -> str:
    kind, account, name = principal_path(principal_arn).split("/")
    session = f"arn:aws:sts::{account}:assumed-role/{name}/" + "{{SessionName}}"
    return session if kind == "role" else principal_arn
