"""Network interfaces, and the addresses that a node's pods use."""

import secrets
from collections.abc import Iterable
from itertools import islice
from math import ceil

from marram.cloud.ec2.address_pool import PREFIX_SIZE, AddressPool
from marram.cloud.ec2.elastic_ips import disassociate
from marram.cloud.ec2.records import NetworkInterface, SecurityGroup, Subnet
from marram.cloud.ec2.security_groups import default_group
from marram.cloud.record import new_id
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

MAX_GROUPS = 16
MAX_PODS = 110
NODES_THAT_FIT_A_SUBNET = 8


def new_interface(
    tx: Transaction,
    subnet: Subnet,
    group_ids: Iterable[str],
    *,
    description: str = "",
    owner: str | None = None,
    attached_to: str | None = None,
    address: str | None = None,
) -> NetworkInterface:
    """With no `group_ids`, it is in the VPC's default group."""
    draft = draft_interface(tx, subnet, group_ids, address)
    return tx.update(draft, description=description, owner=owner, attached_to=attached_to)


def draft_interface(
    tx: Transaction, subnet: Subnet, group_ids: Iterable[str], address: str | None
) -> NetworkInterface:
    """An interface that is not stored yet."""
    pool = AddressPool(tx, subnet)
    (address,) = pool.take_addresses([address]) if address else pool.take_addresses(count=1)
    return NetworkInterface(
        id=new_id("eni"),
        account=subnet.account,
        region=subnet.region,
        vpc_id=subnet.vpc_id,
        subnet_id=subnet.id,
        address=address,
        mac="02:" + secrets.token_bytes(5).hex(":"),
        group_ids=usable_groups(tx, subnet.vpc_id, group_ids),
    )


def delete_interface(tx: Transaction, interface: NetworkInterface) -> None:
    """Its Elastic IP is free in the same instant."""
    disassociate(tx, interface)
    tx.delete(interface)


def usable_groups(tx: Transaction, vpc_id: str, group_ids: Iterable[str]) -> tuple[str, ...]:
    """The groups for an interface in this VPC: those named, or else the default one."""
    ids = tuple(dict.fromkeys(group_ids))
    if len(ids) > MAX_GROUPS:
        raise AwsError(
            "SecurityGroupsPerInterfaceLimitExceeded",
            f"An interface may have {MAX_GROUPS} security groups, not {len(ids)}.",
        )
    for id in ids:
        group = tx.get(SecurityGroup, id)
        if group is None or group.deleting or group.vpc_id != vpc_id:
            raise AwsError(
                "InvalidGroup.NotFound",
                f"The security group '{id}' does not exist in VPC '{vpc_id}'.",
            )
    return ids or (default_group(tx, vpc_id).id,)


def assign_pod_addresses(tx: Transaction, interface: NetworkInterface) -> NetworkInterface:
    """Give a node its share of the subnet, unless it has it: prefixes, or else single addresses."""
    if interface.prefixes or interface.secondary_addresses:
        return interface
    pool = AddressPool(tx, tx.require(Subnet, interface.subnet_id))
    share = pool.size // NODES_THAT_FIT_A_SUBNET
    wanted = min(ceil(MAX_PODS / PREFIX_SIZE), share // PREFIX_SIZE)
    if prefixes := tuple(islice(pool.free_prefixes(), wanted)):
        return tx.update(interface, prefixes=prefixes)
    count = max(1, min(MAX_PODS, share, pool.available))
    return tx.update(interface, secondary_addresses=pool.take_addresses(count=count))
