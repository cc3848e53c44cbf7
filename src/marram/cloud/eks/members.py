"""Writes a control plane's members, each with an interface and a management address of its own."""

from marram.cloud.ec2.interfaces import new_interface
from marram.cloud.ec2.records import NetworkInterface, Subnet
from marram.cloud.eks.endpoints import shares_endpoint
from marram.cloud.eks.insight_records import ApiUse
from marram.cloud.eks.records import Cluster, ClusterKeys, Member, MemberStatus
from marram.cloud.installation import ServiceAddress, free_address, installation_of
from marram.cloud.record import new_id
from marram.cloud.transaction import Transaction
from marram.pki.certificates import Identity, new_authority


def members_of(tx: Transaction, cluster_id: str) -> list[Member]:
    """Oldest first."""
    return tx.all(Member, cluster_id=cluster_id, deleting=False)


def member_statuses(tx: Transaction, cluster_id: str) -> list[MemberStatus]:
    """Of the members that their hosts have seen."""
    statuses = (tx.get(MemberStatus, member.id) for member in members_of(tx, cluster_id))
    return [status for status in statuses if status]


def add_member(tx: Transaction, cluster: Cluster, host_id: str) -> Member:
    id = new_id("member")
    address = free_address(tx, ServiceAddress, installation_of(tx).service_range)
    tx.put(ServiceAddress(id=address, owner=cluster.key))
    return tx.put(
        Member(
            id=id,
            account=cluster.account,
            region=cluster.region,
            owner=cluster.key,
            cluster_id=cluster.id,
            host_id=host_id,
            interface_id=_own_interface(tx, cluster, id),
            management_address=address,
            public_address=cluster.public_address,
            stage="planned",
            shared_interface_id=cluster.interface_id,
        )
    )


def make_founder(tx: Transaction, cluster: Cluster, member: Member) -> None:
    """So that others can join it. One that was alone restarts."""
    keys = tx.require(ClusterKeys, cluster.id)
    if not keys.shared_authorities:
        tx.update(keys, shared_authorities=new_private_authorities())
    tx.update(tx.require(NetworkInterface, cluster.interface_id), attached_to=cluster.key)
    shares = shares_endpoint(cluster, member)
    interface_id = member.interface_id if shares else _own_interface(tx, cluster, member.id)
    tx.update(
        member,
        stage="founding",
        interface_id=interface_id,
        shared_interface_id=cluster.interface_id,
    )


def drop_member(tx: Transaction, cluster: Cluster, member: Member) -> None:
    """One that etcd does not count on. Its addresses are free once its host has removed it."""
    tx.update(member, deleting=True)
    tx.update(tx.require(ServiceAddress, member.management_address), deleting=True)
    if shares_endpoint(cluster, member):
        tx.update(tx.require(NetworkInterface, member.interface_id), deleting=True)
    for use in tx.all(ApiUse, cluster_id=cluster.id):
        in_use = any(client.recent for client in use.clients)
        if use.id == member.id and in_use:
            # The clients that called it will call the others, and an upgrade must know of them.
            tx.update(use, owner=cluster.key)
        elif use.owner == cluster.key and not in_use:
            tx.delete(use)


def keep_only(tx: Transaction, cluster: Cluster, member_id: str) -> None:
    """For a restore, which gives one member an etcd that knows of no other."""
    for member in members_of(tx, cluster.id):
        if member.id != member_id:
            drop_member(tx, cluster, member)
        elif member.stage != "alone":
            make_founder(tx, cluster, member)


def new_private_authorities() -> dict[str, Identity]:
    """So that no node's or user's certificate is good for etcd, or as the front proxy."""
    return {"etcd-ca": new_authority("etcd"), "proxy-ca": new_authority("front-proxy")}


def endpoint_subnet(tx: Transaction, cluster: Cluster) -> Subnet:
    """All members are in it, so that one network ACL applies whichever of them answers."""
    return tx.require(Subnet, tx.require(NetworkInterface, cluster.interface_id).subnet_id)


def _own_interface(tx: Transaction, cluster: Cluster, member_id: str) -> str:
    endpoint = tx.require(NetworkInterface, cluster.interface_id)
    return new_interface(
        tx,
        endpoint_subnet(tx, cluster),
        endpoint.group_ids,
        description=endpoint.description,
        owner=cluster.key,
        attached_to=Member.key_of(member_id),
    ).id
