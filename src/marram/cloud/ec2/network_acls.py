"""Network ACLs, and which subnets they guard."""

from marram.cloud.ec2.records import NetworkAcl, Subnet
from marram.cloud.transaction import Transaction


def acl_of(tx: Transaction, subnet: Subnet) -> NetworkAcl:
    if subnet.network_acl_id:
        return tx.require(NetworkAcl, subnet.network_acl_id)
    (default,) = tx.all(NetworkAcl, vpc_id=subnet.vpc_id, is_default=True)
    return default


def subnets_of(tx: Transaction, acl: NetworkAcl) -> list[Subnet]:
    named = {acl.id, None} if acl.is_default else {acl.id}
    return [each for each in tx.all(Subnet, vpc_id=acl.vpc_id) if each.network_acl_id in named]
