"""A load balancer's life, and its places in a VPC."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from marram.cloud.ec2.elastic_ips import associate, association_of, disassociate
from marram.cloud.ec2.interfaces import draft_interface, usable_groups
from marram.cloud.ec2.public_addresses import new_public_address, release_public_addresses
from marram.cloud.ec2.records import ElasticIp, InternetGateway, NetworkInterface, Subnet
from marram.cloud.elb.listeners import delete_listener
from marram.cloud.elb.names import check_name
from marram.cloud.elb.records import Attachment, BalancerType, LoadBalancer, Scheme, new_elb_id
from marram.cloud.elb.routing import listeners_of
from marram.cloud.installation import installation_of
from marram.cloud.placement import NoCapacity, place_balancer
from marram.cloud.quotas import require_room
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown

_TAKES_ELASTIC_IPS = ("network", "internet-facing")
_TAKES_ADDRESSES = ("network", "internal")


@dataclass(frozen=True)
class Placement:
    """An `Attachment` as it is asked for."""

    subnet: Subnet
    elastic_ip: ElasticIp | None = None
    address: str | None = None

    def is_met_by(self, attachment: Attachment) -> bool:
        return (
            attachment.subnet_id == self.subnet.id
            and attachment.allocation_id == (self.elastic_ip.id if self.elastic_ip else None)
            and self.address in (None, attachment.address)
        )


def new_balancer(
    tx: Transaction,
    name: str,
    type: BalancerType,
    scheme: Scheme,
    placements: Sequence[Placement],
    group_ids: Iterable[str] = (),
    *,
    tags: Mapping[str, str] | None = None,
    owner: str | None = None,
) -> LoadBalancer:
    """With no `group_ids`, an application load balancer is in the VPC's default group."""
    check_name("load balancer", name)
    if name.startswith("internal-"):
        message = f"The load balancer name {shown(name)} cannot begin with 'internal-'."
        raise AwsError("ValidationError", message)
    _require_some(placements)
    subnet = placements[0].subnet
    others = tx.all(LoadBalancer, account=subnet.account, region=subnet.region, deleting=False)
    if any(other.name == name for other in others):
        message = f"A load balancer named '{name}' exists, with other settings."
        raise AwsError("DuplicateLoadBalancerName", message)
    require_room(tx, f"{type}-load-balancers", subnet.account)
    try:
        host_id = place_balancer(tx)
    except NoCapacity as lack:
        message = f"The load balancer '{name}' cannot be placed. {lack}"
        raise AwsError("TooManyLoadBalancers", message) from None
    id = new_elb_id()
    label = f"{'internal-' if scheme == 'internal' else ''}{name.lower()}-{id}"
    draft = LoadBalancer(
        id=id,
        account=subnet.account,
        region=subnet.region,
        tags=dict(tags or {}),
        owner=owner,
        name=name,
        type=type,
        scheme=scheme,
        host_id=host_id,
        vpc_id=subnet.vpc_id,
        dns_name=f"{label}.{subnet.region}.elb.{installation_of(tx).domain}",
        attachments=(),
        group_ids=groups_for(tx, type, subnet.vpc_id, group_ids),
    )
    return set_subnets(tx, draft, placements)


def groups_for(
    tx: Transaction, type: BalancerType, vpc_id: str, group_ids: Iterable[str]
) -> tuple[str, ...]:
    ids = tuple(group_ids)
    try:
        return usable_groups(tx, vpc_id, ids) if ids or type == "application" else ()
    except AwsError as error:
        raise AwsError("InvalidSecurityGroup", error.message) from None


def set_groups(tx: Transaction, balancer: LoadBalancer, group_ids: Sequence[str]) -> LoadBalancer:
    if not balancer.group_ids:
        message = f"'{balancer.name}' was made without security groups, so it cannot have any."
        raise AwsError("InvalidConfigurationRequest", message)
    if not group_ids:
        message = f"'{balancer.name}' must keep at least one security group."
        raise AwsError("ValidationError", message)
    ids = groups_for(tx, balancer.type, balancer.vpc_id, group_ids)
    for attachment in balancer.attachments:
        tx.update(tx.require(NetworkInterface, attachment.interface_id), group_ids=ids)
    return tx.update(balancer, group_ids=ids)


def set_subnets(
    tx: Transaction, balancer: LoadBalancer, placements: Sequence[Placement]
) -> LoadBalancer:
    """A subnet that stays keeps its interface, its addresses and its rank.

    So the load balancer's name does not move to an address that its host has yet to set up.
    """
    _check_placements(tx, balancer, placements)
    former = {attachment.subnet_id: attachment for attachment in balancer.attachments}
    staying = {placement.subnet.id for placement in placements}
    for attachment in balancer.attachments:
        if attachment.subnet_id not in staying:
            _detach(tx, attachment)
    added = []
    for placement in sorted(placements, key=lambda each: each.subnet.zone):
        kept = former.get(placement.subnet.id)
        if kept and placement != Placement(placement.subnet) and not placement.is_met_by(kept):
            raise AwsError(
                "InvalidConfigurationRequest",
                f"The addresses of '{balancer.name}' in {kept.subnet_id} cannot change. "
                "Remove the subnet, and add it again.",
            )
        if not kept:
            added.append(_attach(tx, balancer, placement))
    remaining = (each for each in balancer.attachments if each.subnet_id in staying)
    return tx.update(balancer, attachments=(*remaining, *added))


def delete_balancer(tx: Transaction, balancer: LoadBalancer) -> None:
    """Its name, target groups, certificates and Elastic IPs are free at once.

    The collector takes it and its interfaces when its host has let them go.
    """
    for listener in listeners_of(tx, balancer):
        delete_listener(tx, listener)
    for attachment in balancer.attachments:
        _detach(tx, attachment)
    tx.update(balancer, deleting=True)


def _require_some(placements: Sequence[Placement]) -> None:
    if not placements:
        raise AwsError("ValidationError", "A load balancer needs at least one subnet.")


def _check_placements(
    tx: Transaction, balancer: LoadBalancer, placements: Sequence[Placement]
) -> None:
    _require_some(placements)
    by_zone: dict[str, Subnet] = {}
    for placement in placements:
        subnet = placement.subnet
        if subnet.vpc_id != balancer.vpc_id:
            fault = f"is in {subnet.vpc_id}, but the load balancer is in {balancer.vpc_id}"
        elif subnet.zone in by_zone:
            fault = f"is in {subnet.zone}, as is {by_zone[subnet.zone].id}. Name one in each zone"
        elif placement.elastic_ip and (balancer.type, balancer.scheme) != _TAKES_ELASTIC_IPS:
            fault = "has an Elastic IP, which is for internet-facing network load balancers"
        elif placement.address and (balancer.type, balancer.scheme) != _TAKES_ADDRESSES:
            fault = "has a private address, which is for internal network load balancers"
        else:
            by_zone[subnet.zone] = subnet
            continue
        raise AwsError("InvalidConfigurationRequest", f"The subnet {subnet.id} {fault}.")
    if balancer.scheme != "internal" and not tx.find(InternetGateway, vpc_id=balancer.vpc_id):
        message = f"VPC {balancer.vpc_id} has no internet gateway, which internet-facing needs."
        raise AwsError("InvalidSubnet", message)


def _attach(tx: Transaction, balancer: LoadBalancer, placement: Placement) -> Attachment:
    subnet, elastic_ip = placement.subnet, placement.elastic_ip
    try:
        draft = draft_interface(tx, subnet, (), placement.address)
    except AwsError as error:
        raise AwsError("InvalidSubnet", error.message) from None
    interface = tx.update(
        draft,
        group_ids=balancer.group_ids,
        description=f"ELB {balancer.path}",
        source_dest_check=balancer.type == "application",
        owner=balancer.key,
        attached_to=balancer.key,
    )
    public_address = None
    if elastic_ip:
        if taken := association_of(tx, elastic_ip):
            message = f"{elastic_ip.id} is already associated with {taken.interface_id}."
            raise AwsError("ResourceInUse", message)
        public_address = associate(tx, elastic_ip, interface).address
    elif balancer.scheme == "internet-facing":
        public_address = new_public_address(tx, interface, interface.id).id
    return Attachment(
        zone=subnet.zone,
        subnet_id=subnet.id,
        interface_id=interface.id,
        address=interface.address,
        public_address=public_address,
        allocation_id=elastic_ip.id if elastic_ip else None,
        chose_address=placement.address is not None,
    )


def _detach(tx: Transaction, attachment: Attachment) -> None:
    interface = tx.get(NetworkInterface, attachment.interface_id)
    if interface is None:
        return
    release_public_addresses(tx, interface)
    disassociate(tx, interface)
    tx.update(interface, deleting=True)
