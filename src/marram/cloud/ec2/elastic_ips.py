"""Elastic IPs: public addresses that an account keeps, and moves between interfaces."""

from collections.abc import Mapping

from marram.cloud.ec2.public_addresses import new_public_address
from marram.cloud.ec2.records import ElasticIp, ElasticIpAssociation, NetworkInterface
from marram.cloud.record import new_id
from marram.cloud.transaction import Transaction


def allocate(tx: Transaction, account: str, region: str, tags: Mapping[str, str]) -> ElasticIp:
    draft = ElasticIp(
        id=new_id("eipalloc"), account=account, region=region, tags=dict(tags), address=""
    )
    return tx.update(draft, address=new_public_address(tx, draft).id)


def association_of(tx: Transaction, elastic_ip: ElasticIp) -> ElasticIpAssociation | None:
    return tx.find(ElasticIpAssociation, allocation_id=elastic_ip.id)


def associate(
    tx: Transaction, elastic_ip: ElasticIp, interface: NetworkInterface
) -> ElasticIpAssociation:
    """Both leave any association that they had."""
    if former := association_of(tx, elastic_ip):
        tx.delete(former)
    disassociate(tx, interface)
    return tx.put(
        ElasticIpAssociation(
            id=new_id("eipassoc"),
            account=interface.account,
            region=interface.region,
            owner=interface.key,
            allocation_id=elastic_ip.id,
            address=elastic_ip.address,
            interface_id=interface.id,
        )
    )


def disassociate(tx: Transaction, interface: NetworkInterface) -> None:
    for association in tx.all(ElasticIpAssociation, interface_id=interface.id):
        tx.delete(association)
