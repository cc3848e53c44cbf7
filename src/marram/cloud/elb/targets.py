"""Registering targets, and draining them."""

from collections.abc import Iterable
from datetime import timedelta
from ipaddress import IPv4Address, IPv4Network

from marram.cloud.ec2.cidrs import PRIVATE_RANGES
from marram.cloud.ec2.instances import instance_state
from marram.cloud.ec2.records import Instance, NetworkInterface, Subnet, Vpc
from marram.cloud.elb.limits import TARGETS_PER_BALANCER, TARGETS_PER_GROUP, check_limit
from marram.cloud.elb.records import LoadBalancer, Target, TargetGroup, new_elb_id
from marram.cloud.elb.routing import ANY_ZONE, balancer_of, groups_of, targets_of
from marram.cloud.installation import installation_of
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown

PRIVATE_BLOCKS = tuple(map(IPv4Network, (*PRIVATE_RANGES, "100.64.0.0/10")))

Endpoint = tuple[str, int]
"""An instance's id or an address, and a port."""


def by_endpoint(tx: Transaction, group: TargetGroup) -> dict[Endpoint, Target]:
    return {(target.target_id, target.port): target for target in targets_of(tx, group)}


def register_targets(tx: Transaction, group: TargetGroup, endpoints: Iterable[Endpoint]) -> None:
    """One that is draining comes back into service, and is checked anew."""
    known = by_endpoint(tx, group)
    wanted = dict.fromkeys(endpoints)
    count = len(known.keys() | wanted.keys())
    check_limit("TooManyTargets", count, TARGETS_PER_GROUP, f"targets in '{group.name}'")
    subnets = _subnets_of(tx, group)
    for id, port in wanted:
        if target := known.get((id, port)):
            tx.update(target, draining_until=None)
            continue
        if group.target_type == "instance":
            address, zone = _locate_instance(tx, group, id)
        else:
            address, zone = id, _zone_of_address(tx, group, subnets, id)
        tx.put(
            Target(
                id=new_elb_id(),
                account=group.account,
                region=group.region,
                owner=group.key,
                target_group_id=group.id,
                target_id=id,
                address=address,
                port=port,
                zone=zone,
            )
        )
    if count > len(known) and (balancer := balancer_of(tx, group)):
        check_target_count(tx, balancer)


def check_target_count(tx: Transaction, balancer: LoadBalancer) -> None:
    count = sum(len(targets_of(tx, group)) for group in groups_of(tx, balancer))
    limit = TARGETS_PER_BALANCER[balancer.type]
    check_limit("TooManyTargets", count, limit, f"targets of the load balancer '{balancer.name}'")


def deregister_targets(tx: Transaction, group: TargetGroup, endpoints: Iterable[Endpoint]) -> None:
    """Asking again does not move a deadline. With no load balancer there is nothing to drain."""
    known = by_endpoint(tx, group)
    delay = group.attributes.deregistration_delay_seconds if balancer_of(tx, group) else 0
    for endpoint in endpoints:
        target = known.get(endpoint)
        if target and not delay:
            tx.delete(target)
        elif target and not target.draining_until:
            tx.update(target, draining_until=now() + timedelta(seconds=delay))


def set_targets(tx: Transaction, group: TargetGroup, endpoints: Iterable[Endpoint]) -> None:
    """Register these, and drain the rest."""
    wanted = list(endpoints)
    deregister_targets(tx, group, by_endpoint(tx, group).keys() - wanted)
    register_targets(tx, group, wanted)


def _locate_instance(tx: Transaction, group: TargetGroup, id: str) -> tuple[str, str]:
    instance = tx.get(Instance, id)
    if instance is None or (instance.account, instance.region) != (group.account, group.region):
        raise _invalid(group, id, "is not an instance's id")
    if (state := instance_state(tx, instance)) != "running":
        raise _invalid(group, id, f"is {state}, and must be running")
    interface = tx.require(NetworkInterface, instance.interface_id)
    if interface.vpc_id != group.vpc_id:
        raise _invalid(group, id, f"is in {interface.vpc_id}, and not in {group.vpc_id}")
    return interface.address, instance.zone


def _subnets_of(tx: Transaction, group: TargetGroup) -> dict[IPv4Network, Subnet]:
    return {IPv4Network(subnet.cidr): subnet for subnet in tx.all(Subnet, vpc_id=group.vpc_id)}


def _zone_of_address(
    tx: Transaction, group: TargetGroup, subnets: dict[IPv4Network, Subnet], text: str
) -> str:
    try:
        address = IPv4Address(text)
    except ValueError:
        raise _invalid(group, text, "is not an IPv4 address") from None
    for block, subnet in subnets.items():
        if address in block:
            if not block[3] < address < block[-1]:
                raise _invalid(group, text, f"is one of the reserved addresses of {subnet.id}")
            return subnet.zone
    vpc = tx.get(Vpc, group.vpc_id)
    if vpc and any(address in IPv4Network(cidr) for cidr in vpc.cidrs):
        raise _invalid(group, text, f"is in none of the subnets of {vpc.id}")
    if not any(address in block for block in PRIVATE_BLOCKS):
        raise _invalid(group, text, f"is neither in {group.vpc_id} nor a private address")
    if group.account != installation_of(tx).account:
        # The only network outside a VPC is the host's, which other accounts have no claim on.
        raise _invalid(group, text, "is outside the VPC, which is for the operator's account only")
    return ANY_ZONE


def _invalid(group: TargetGroup, id: str, fault: str) -> AwsError:
    return AwsError("InvalidTarget", f"The target {shown(id)} of '{group.name}' {fault}.")
