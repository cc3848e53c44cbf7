"""Which host each interface and each public address is on."""

from marram.cloud.ec2.nat_gateways import host_of_gateway
from marram.cloud.ec2.records import (
    ElasticIpAssociation,
    NatGateway,
    NetworkInterface,
    PublicAddress,
)
from marram.cloud.eks.endpoints import endpoint_member
from marram.cloud.eks.records import Cluster
from marram.cloud.transaction import Transaction


def host_of_interface(tx: Transaction, interface: NetworkInterface) -> str | None:
    if gateway := tx.if_kind(NatGateway, interface.attached_to):
        return host_of_gateway(tx, gateway)
    host_id: str | None = tx.field_of(interface.attached_to or "", "host_id")
    return host_id


def public_holders(tx: Transaction, seen_from: str = "") -> dict[str, str]:
    """The id of the host behind each public address that is in use.

    Every member of a control plane holds its address. The host `seen_from` prefers its own.
    """
    interface_ids = {each.id: each.interface_id for each in tx.all(PublicAddress)} | {
        each.address: each.interface_id for each in tx.all(ElasticIpAssociation)
    }
    holders = {}
    for address, interface_id in interface_ids.items():
        interface = tx.get(NetworkInterface, interface_id) if interface_id else None
        if interface and (host_id := host_of_interface(tx, interface)):
            holders[address] = host_id
    for cluster in tx.all(Cluster):
        if cluster.public_address and (member := endpoint_member(tx, cluster, seen_from)):
            holders[cluster.public_address] = member.host_id
    return holders
