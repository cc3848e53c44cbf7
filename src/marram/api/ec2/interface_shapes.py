"""How a network interface is shown and filtered, by itself and as part of its instance."""

from marram.api.ec2.filters import Filters, Indexed
from marram.api.ec2.security_groups import group_identifiers
from marram.api.ec2.tagging import tag_list
from marram.api.operation import Shape
from marram.cloud.ec2.ids import derived_id
from marram.cloud.ec2.public_addresses import public_address_of
from marram.cloud.ec2.records import (
    ElasticIpAssociation,
    Instance,
    NatGateway,
    NetworkInterface,
    SecurityGroup,
    Subnet,
)
from marram.cloud.ec2.zones import private_dns_name, zone_id
from marram.cloud.elb.records import LoadBalancer
from marram.cloud.transaction import Transaction

INSTANCE_KEYS = Instance.key_of("")
BALANCER_KEYS = LoadBalancer.key_of("")

_BY_ADDRESS = Indexed[NetworkInterface](
    lambda tx, eni: _addresses(eni), ("address", "secondary_addresses")
)
FILTERS: Filters[NetworkInterface] = {
    "network-interface-id": "id",
    "vpc-id": "vpc_id",
    "subnet-id": "subnet_id",
    "description": "description",
    "mac-address": "mac",
    "source-dest-check": "source_dest_check",
    "interface-type": lambda tx, eni: _type(eni),
    "status": lambda tx, eni: _status(eni),
    "requester-managed": lambda tx, eni: is_managed(eni),
    "availability-zone": lambda tx, eni: tx.require(Subnet, eni.subnet_id).zone,
    "group-id": "group_ids",
    "group-name": lambda tx, eni: [tx.require(SecurityGroup, id).name for id in eni.group_ids],
    "private-ip-address": _BY_ADDRESS,
    "addresses.private-ip-address": _BY_ADDRESS,
    "private-dns-name": lambda tx, eni: private_dns_name(eni.region, eni.address),
    "association.public-ip": lambda tx, eni: public_address_of(tx, eni.id),
    "association.allocation-id": lambda tx, eni: getattr(_elastic(tx, eni), "allocation_id", None),
    "association.association-id": lambda tx, eni: getattr(_elastic(tx, eni), "id", None),
    "attachment.instance-id": lambda tx, eni: attached_instance_id(eni),
    "attachment.instance-owner-id": lambda tx, eni: _holders_owner(eni),
    "attachment.attachment-id": lambda tx, eni: _attachment_id(eni),
    "attachment.status": lambda tx, eni: eni.attached_to and "attached",
}


def is_managed(interface: NetworkInterface) -> bool:
    """Whether it belongs to another service's resource, such as a cluster."""
    return interface.owner is not None and not interface.owner.startswith(INSTANCE_KEYS)


def instance_interface_shape(tx: Transaction, interface: NetworkInterface) -> Shape:
    association = _public_side(tx, interface)
    return {
        "NetworkInterfaceId": interface.id,
        "InterfaceType": _type(interface),
        "VpcId": interface.vpc_id,
        "SubnetId": interface.subnet_id,
        "OwnerId": interface.account,
        "Description": interface.description,
        "Status": _status(interface),
        "MacAddress": interface.mac,
        "SourceDestCheck": interface.source_dest_check,
        "Groups": group_identifiers(tx, interface.group_ids),
        "PrivateIpAddress": interface.address,
        "PrivateDnsName": private_dns_name(interface.region, interface.address),
        "PrivateIpAddresses": [
            {
                "PrivateIpAddress": address,
                "PrivateDnsName": private_dns_name(interface.region, address),
                "Primary": address == interface.address,
                "Association": association if address == interface.address else None,
            }
            for address in _addresses(interface)
        ],
        "Ipv4Prefixes": [{"Ipv4Prefix": prefix} for prefix in interface.prefixes] or None,
        "Ipv6Addresses": [],
        "Association": association,
        "Attachment": _attachment(tx, interface),
    }


def interface_shape(tx: Transaction, interface: NetworkInterface) -> Shape:
    shape = instance_interface_shape(tx, interface)
    if interface.attached_to:
        shape["Attachment"] |= {
            "InstanceId": attached_instance_id(interface),
            "InstanceOwnerId": _holders_owner(interface),
        }
    if elastic := _elastic(tx, interface):
        shape["Association"] |= {"AllocationId": elastic.allocation_id, "AssociationId": elastic.id}
    zone = tx.require(Subnet, interface.subnet_id).zone
    return shape | {
        "AvailabilityZone": zone,
        "AvailabilityZoneId": zone_id(zone),
        "RequesterManaged": is_managed(interface),
        "TagSet": tag_list(interface),
    }


def _elastic(tx: Transaction, interface: NetworkInterface) -> ElasticIpAssociation | None:
    return tx.find(ElasticIpAssociation, interface_id=interface.id)


def _public_side(tx: Transaction, interface: NetworkInterface) -> Shape | None:
    if public := public_address_of(tx, interface.id):
        owner = interface.account if _elastic(tx, interface) else "amazon"
        return {"PublicIp": public, "PublicDnsName": "", "IpOwnerId": owner}
    return None


def _type(interface: NetworkInterface) -> str:
    owner = interface.owner or ""
    if owner.startswith(BALANCER_KEYS) and interface.description.startswith("ELB net/"):
        return "network_load_balancer"
    return "nat_gateway" if owner.startswith(NatGateway.key_of("")) else "interface"


def _holders_owner(interface: NetworkInterface) -> str | None:
    if (interface.attached_to or "").startswith(BALANCER_KEYS):
        return "amazon-elb" if _type(interface) == "interface" else "amazon-aws"
    return interface.account if attached_instance_id(interface) else None


def _addresses(interface: NetworkInterface) -> list[str]:
    return [interface.address, *interface.secondary_addresses]


def _status(interface: NetworkInterface) -> str:
    return "in-use" if interface.attached_to else "available"


def attached_instance_id(interface: NetworkInterface) -> str | None:
    key = interface.attached_to or ""
    return key.removeprefix(INSTANCE_KEYS) if key.startswith(INSTANCE_KEYS) else None


def _attachment_id(interface: NetworkInterface) -> str | None:
    return interface.attached_to and derived_id("eni-attach", interface.id, interface.attached_to)


def _attachment(tx: Transaction, interface: NetworkInterface) -> Shape | None:
    if interface.attached_to is None:
        return None
    holder = tx.by_key(interface.attached_to)
    return {
        "AttachmentId": _attachment_id(interface),
        "AttachTime": holder.created if holder else None,
        "DeviceIndex": 0,
        "NetworkCardIndex": 0,
        "Status": "attached",
        "DeleteOnTermination": interface.owner == interface.attached_to,
    }
