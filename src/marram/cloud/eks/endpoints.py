"""Which member a cluster's endpoint leads to.

Every member holds both of the endpoint's addresses, and each host routes them to one member. When
that changes, the new member resets the old one's connections, so their clients reconnect at once.
"""

from marram.cloud.ec2.records import NetworkInterface
from marram.cloud.eks.records import Cluster, Member, MemberStatus
from marram.cloud.hosts import is_up
from marram.cloud.transaction import Transaction


def voters_of(tx: Transaction, cluster_id: str) -> list[Member]:
    """Oldest first."""
    return [member for member in tx.all(Member, cluster_id=cluster_id) if member.votes]


def serves(tx: Transaction, member: Member) -> bool:
    status = tx.get(MemberStatus, member.id)
    if not (member.votes and status and status.running and is_up(tx, member.host_id)):
        return False
    return status.ready or member.stage == "alone"


def endpoint_member(tx: Transaction, cluster: Cluster, host_id: str) -> Member | None:
    """That host's own if it serves, or else the oldest that does, or else the likeliest to."""
    voters = voters_of(tx, cluster.id)
    if len(voters) < 2:
        return next(iter(voters), None)
    return max(
        voters,
        key=lambda each: (serves(tx, each), each.host_id == host_id, is_up(tx, each.host_id)),
    )


def shares_endpoint(cluster: Cluster, member: Member) -> bool:
    """Whether the cluster's interface is not the member's own."""
    return member.interface_id != cluster.interface_id


def endpoint_cidrs(tx: Transaction, interface: NetworkInterface, host_id: str) -> tuple[str, ...]:
    """The address that nodes call, if that host should route it to this member's interface."""
    member = tx.if_kind(Member, interface.attached_to)
    if member is None:
        return ()
    cluster = tx.require(Cluster, member.cluster_id)
    if not shares_endpoint(cluster, member) or endpoint_member(tx, cluster, host_id) != member:
        return ()
    return (f"{tx.require(NetworkInterface, cluster.interface_id).address}/32",)
