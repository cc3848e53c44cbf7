"""What is made with a cluster. The cluster owns all of it, so the collector tears it down."""

import secrets
from collections.abc import Iterable, Sequence
from datetime import timedelta

import msgspec

from marram.cloud.ec2.interfaces import new_interface
from marram.cloud.ec2.public_addresses import new_public_address
from marram.cloud.ec2.records import NetworkInterface, PublicAddress, SecurityGroup, Subnet, Vpc
from marram.cloud.ec2.security_groups import ALL_PROTOCOLS, add_rule, new_group
from marram.cloud.eks.encryption import data_key_of
from marram.cloud.eks.errors import invalid_parameter
from marram.cloud.eks.members import make_founder, members_of
from marram.cloud.eks.membership import Membership
from marram.cloud.eks.records import Cluster, ClusterKeys, Issue, Member, cluster_status
from marram.cloud.eks.service_subnets import CLUSTER_TAG
from marram.cloud.eks.stopping import require_running
from marram.cloud.eks.updates import Update, begin_update, updates_in_progress
from marram.cloud.hosts import host_label, host_state
from marram.cloud.installation import AddressesExhausted, claim_service_address
from marram.cloud.placement import NoCapacity, place_member
from marram.cloud.record import Record, new_id
from marram.cloud.teardown import obstacles
from marram.cloud.transaction import Transaction
from marram.pki.certificates import new_authority, new_key
from marram.wire.errors import AwsError

CREATION_PATIENCE = timedelta(minutes=5)
MAX_ISSUES = 10


def add_cluster(tx: Transaction, draft: Cluster, *, public: bool) -> Cluster:
    """Write a cluster and its control plane. This fills in its group, interface and address."""
    member_id = new_id("member")
    group = _new_cluster_group(tx, draft)
    group_ids = (group.id, *draft.extra_group_ids)
    interface = _new_interface(tx, draft, group_ids, Member.key_of(member_id))
    try:
        host_id = place_member(tx)
        management_address = claim_service_address(tx, draft)
        public_address = new_public_address(tx, draft).id if public else None
    except (NoCapacity, AddressesExhausted, AwsError) as lack:
        cause = lack.message if isinstance(lack, AwsError) else lack
        raise AwsError(
            "ResourceLimitExceededException", f"Cluster {draft.name} cannot be placed. {cause}"
        ) from None
    authority = new_authority("kubernetes")
    tx.put(
        ClusterKeys(
            id=draft.id,
            owner=draft.key,
            ca_certificate=authority.certificate,
            ca_key=authority.key,
            service_account_key=new_key(),
            webhook_token=secrets.token_urlsafe(32),
        )
    )
    member = tx.put(
        Member(
            id=member_id,
            account=draft.account,
            region=draft.region,
            owner=draft.key,
            cluster_id=draft.id,
            host_id=host_id,
            interface_id=interface.id,
            management_address=management_address,
            public_address=public_address,
        )
    )
    cluster = tx.update(
        draft, security_group_id=group.id, interface_id=interface.id, public_address=public_address
    )
    if Membership(tx, cluster).can_fill():
        make_founder(tx, cluster, member)
    return cluster


def set_public_access(tx: Transaction, cluster: Cluster, *, public: bool) -> Cluster:
    """The cluster with a public address, or without one. The caller writes it."""
    if public == (cluster.public_address is not None):
        return cluster
    if cluster.public_address:
        tx.update(tx.require(PublicAddress, cluster.public_address), deleting=True)
    address = new_public_address(tx, cluster).id if public else None
    for member in tx.all(Member, cluster_id=cluster.id):
        tx.update(member, public_address=address)
    return msgspec.structs.replace(cluster, public_address=address)


def set_groups(tx: Transaction, cluster: Cluster, extra_group_ids: Sequence[str]) -> None:
    """On the cluster's interface, and on each member's."""
    for id in {cluster.interface_id, *(each.interface_id for each in members_of(tx, cluster.id))}:
        group_ids = (cluster.security_group_id, *extra_group_ids)
        tx.update(tx.require(NetworkInterface, id), group_ids=group_ids)


def cluster_state(tx: Transaction, cluster: Cluster) -> str:
    if cluster.deleting:
        return "DELETING"
    if updates_in_progress(tx, cluster):
        return "UPDATING"
    return cluster_status(tx, cluster).state


def check_updatable(tx: Transaction, cluster: Cluster) -> None:
    require_running(tx, cluster)
    if (state := cluster_state(tx, cluster)) != "ACTIVE":
        message = f"Cannot update cluster {cluster.name} while it is {state}."
        raise AwsError("ResourceInUseException", message)


def check_restartable(tx: Transaction, cluster: Cluster) -> None:
    """For an update that takes a restart, which the host could only fail at."""
    for member in members_of(tx, cluster.id):
        if (state := host_state(tx, member.host_id)) != "ready":
            raise AwsError(
                "InvalidRequestException",
                f"This update restarts the control plane of {cluster.name}, which needs all its "
                f"members. One is on {host_label(tx, member.host_id)}, and that host is {state}.",
            )
    try:
        data_key_of(tx, cluster)
    except AwsError as error:
        raise AwsError(
            "InvalidRequestException",
            f"This update restarts the control plane of {cluster.name}, which needs its KMS key. "
            f"{error.message}",
        ) from None


def begin_cluster_update(
    tx: Transaction, changed: Cluster, type: str, params: dict[str, str]
) -> Update:
    tx.update(changed, serial=changed.serial + 1)
    return begin_update(tx, changed, type, params, CREATION_PATIENCE)


def teardown_issues(tx: Transaction, cluster: Cluster) -> list[Issue]:
    """What a cluster's deletion waits for that will not go by itself."""
    return held_groups(tx, cluster, "ConfigurationConflict")


def held_groups(
    tx: Transaction, owner: Record, code: str, going: Iterable[Record] = ()
) -> list[Issue]:
    """What holds up the deletion of `owner` and of `going`. `code` is for a user's resource."""
    return [
        Issue(code if each.users else "InternalFailure", each.message, each.resource_ids)
        for each in obstacles(tx, owner, going)[:MAX_ISSUES]
    ]


def _new_cluster_group(tx: Transaction, cluster: Cluster) -> SecurityGroup:
    name = f"eks-cluster-sg-{cluster.name}-{int(cluster.id[:7], 16)}"
    tags = {
        "Name": name,
        CLUSTER_TAG + cluster.name: "owned",
        "aws:eks:cluster-name": cluster.name,
    }
    vpc = tx.require(Vpc, cluster.vpc_id)
    description = "Made by EKS for the control plane and the managed nodes of one cluster."
    group = new_group(tx, vpc, name, description, tags=tags, owner=cluster.key)
    add_rule(tx, group, egress=False, protocol=ALL_PROTOCOLS, peer_group_id=group.id)
    return group


def _new_interface(
    tx: Transaction, cluster: Cluster, group_ids: Sequence[str], member_key: str
) -> NetworkInterface:
    """In the first of the cluster's subnets that has an address left."""
    refusals = []
    for subnet_id in cluster.subnet_ids:
        try:
            return new_interface(
                tx,
                tx.require(Subnet, subnet_id),
                group_ids,
                description=f"Amazon EKS {cluster.name}",
                owner=cluster.key,
                attached_to=member_key,
            )
        except AwsError as refusal:
            refusals.append(refusal.message)
    raise invalid_parameter(
        " ".join([f"No subnet can hold the interface of cluster {cluster.name}.", *refusals]),
    )
