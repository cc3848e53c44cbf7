"""Elastic IPs and their associations."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from marram.api.ec2.access import access_by_id, access_to, access_to_create
from marram.api.ec2.filters import Filters, Reader, always, described
from marram.api.ec2.interface_shapes import attached_instance_id, is_managed
from marram.api.ec2.kinds import ADDRESS_ASSOCIATION, ELASTIC_IP, INSTANCE, INTERFACE, distinct
from marram.api.ec2.parameters import Request, at_most_one, required
from marram.api.ec2.tagging import new_tags, tag_list
from marram.api.operation import Access, Call, Shape, any_resource, operation
from marram.cloud.ec2.elastic_ips import allocate, associate, association_of
from marram.cloud.ec2.instances import require_state
from marram.cloud.ec2.records import (
    ElasticIp,
    ElasticIpAssociation,
    InternetGateway,
    NetworkInterface,
)
from marram.cloud.ec2.removal import remove
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

if TYPE_CHECKING:
    from types_boto3_ec2 import type_defs as aws

DOMAIN = "vpc"
POOL = "amazon"


def _shown(member: str) -> Reader[ElasticIp]:
    return lambda tx, elastic_ip: _shape(tx, elastic_ip).get(member)


FILTERS: Filters[ElasticIp] = {
    "allocation-id": "id",
    "public-ip": "address",
    "network-border-group": "region",
    "domain": always(DOMAIN),
    "association-id": _shown("AssociationId"),
    "instance-id": _shown("InstanceId"),
    "network-interface-id": _shown("NetworkInterfaceId"),
    "network-interface-owner-id": _shown("NetworkInterfaceOwnerId"),
    "private-ip-address": _shown("PrivateIpAddress"),
}


def _on_address(call: Call, request: Request) -> Iterator[Access]:
    if id := request.get("AllocationId"):
        yield access_by_id(call, ELASTIC_IP, id)
    else:
        yield access_to(_requested_address(call, request))


def _on_address_and_target(call: Call, request: Request) -> Iterator[Access]:
    yield from _on_address(call, request)
    if id := request.get("InstanceId"):
        yield access_by_id(call, INSTANCE, id)
    if id := request.get("NetworkInterfaceId"):
        yield access_by_id(call, INTERFACE, id)


def _on_association(call: Call, request: Request) -> Iterator[Access]:
    association = _requested_association(call, request)
    yield access_by_id(call, ELASTIC_IP, association.allocation_id)
    yield access_by_id(call, INTERFACE, association.interface_id)


@operation(
    "ec2",
    "AllocateAddress",
    access=lambda call, request: access_to_create(call, request, ELASTIC_IP, "AllocateAddress"),
    honours=["NetworkBorderGroup", "TagSpecifications"],
    defaults={"Domain": DOMAIN, "PublicIpv4Pool": POOL},
)
def allocate_address(call: Call, request: aws.AllocateAddressRequestTypeDef) -> Shape:
    _check_border_group(call, request)
    return _summary(allocate(call.tx, call.account, call.region, new_tags(request, ELASTIC_IP)))


@operation(
    "ec2",
    "ReleaseAddress",
    access=_on_address,
    honours=["AllocationId", "PublicIp", "NetworkBorderGroup"],
)
def release_address(call: Call, request: aws.ReleaseAddressRequestTypeDef) -> Shape:
    _check_border_group(call, request)
    elastic_ip = _requested_address(call, request)
    if association := association_of(call.tx, elastic_ip):
        raise AwsError(
            "InvalidIPAddress.InUse",
            f"{elastic_ip.address} is in use by {association.interface_id}. Disassociate it first.",
        )
    remove(call.tx, elastic_ip)
    return {}


@operation(
    "ec2",
    "AssociateAddress",
    access=_on_address_and_target,
    honours=[
        "AllocationId",
        "PublicIp",
        "InstanceId",
        "NetworkInterfaceId",
        "PrivateIpAddress",
        "AllowReassociation",
    ],
)
def associate_address(call: Call, request: aws.AssociateAddressRequestTypeDef) -> Shape:
    elastic_ip, interface = _requested_address(call, request), _target(call, request)
    if call.tx.find(InternetGateway, vpc_id=interface.vpc_id) is None:
        raise AwsError(
            "Gateway.NotAttached", f"Network {interface.vpc_id} has no internet gateway attached."
        )
    if former := association_of(call.tx, elastic_ip):
        if former.interface_id == interface.id:
            return {"AssociationId": former.id}
        if not request.get("AllowReassociation", True):
            raise AwsError(
                "Resource.AlreadyAssociated",
                f"{elastic_ip.id} is already associated with {former.interface_id}.",
            )
        _require_unmanaged(call.tx.require(NetworkInterface, former.interface_id))
    return {"AssociationId": associate(call.tx, elastic_ip, interface).id}


@operation(
    "ec2", "DisassociateAddress", access=_on_association, honours=["AssociationId", "PublicIp"]
)
def disassociate_address(call: Call, request: aws.DisassociateAddressRequestTypeDef) -> Shape:
    association = _requested_association(call, request)
    _require_unmanaged(call.tx.require(NetworkInterface, association.interface_id))
    call.tx.delete(association)
    return {}


@operation(
    "ec2",
    "DescribeAddresses",
    access=any_resource,
    honours=["AllocationIds", "PublicIps", "Filters"],
)
def describe_addresses(call: Call, request: aws.DescribeAddressesRequestTypeDef) -> Shape:
    named = [_address_named(call, each).id for each in distinct(request.get("PublicIps", []))]
    by_ids = {**request, "AllocationIds": [*request.get("AllocationIds", []), *named]}
    found = described(call, by_ids, ELASTIC_IP, "AllocationIds", FILTERS)
    return {"Addresses": [_shape(call.tx, elastic_ip) for elastic_ip in found]}


@operation(
    "ec2",
    "DescribeAddressesAttribute",
    access=any_resource,
    honours=["AllocationIds", "Attribute"],
    page_key="AllocationId",
)
def describe_attribute(call: Call, request: aws.DescribeAddressesAttributeRequestTypeDef) -> Shape:
    """The only attribute is the reverse DNS name, which no address has."""
    found = described(call, request, ELASTIC_IP, "AllocationIds", {})
    return {"Addresses": [{"AllocationId": each.id, "PublicIp": each.address} for each in found]}


def _requested_address(call: Call, request: Request) -> ElasticIp:
    at_most_one(request, "AllocationId", "PublicIp")
    if address := request.get("PublicIp"):
        return _address_named(call, address)
    return ELASTIC_IP.get(call, required(request, "AllocationId"))


def _address_named(call: Call, address: str) -> ElasticIp:
    if found := call.tx.find(ElasticIp, address=address, account=call.account, region=call.region):
        return found
    raise AwsError("InvalidAddress.NotFound", f"'{address}' is not an Elastic IP in {call.region}.")


def _requested_association(call: Call, request: Request) -> ElasticIpAssociation:
    at_most_one(request, "AssociationId", "PublicIp")
    if not (address := request.get("PublicIp")):
        return ADDRESS_ASSOCIATION.get(call, required(request, "AssociationId"))
    if association := association_of(call.tx, _address_named(call, address)):
        return association
    raise AwsError(ADDRESS_ASSOCIATION.not_found, f"{address} is not associated.")


def _target(call: Call, request: Request) -> NetworkInterface:
    if instance_id := request.get("InstanceId"):
        instance = INSTANCE.get(call, instance_id)
        require_state(call.tx, instance, "take an address", "pending", "running", "stopped")
        # When Terraform moves an address to an instance, it also names the former interface.
        id = instance.interface_id
    else:
        id = required(request, "NetworkInterfaceId")
    interface = INTERFACE.use(call, id)
    _require_unmanaged(interface)
    if (private := request.get("PrivateIpAddress")) and private != interface.address:
        raise AwsError(
            "InvalidParameterValue",
            f"Marram maps an Elastic IP only to a primary address. That of {interface.id} is "
            f"{interface.address}, not {private}.",
        )
    return interface


def _require_unmanaged(interface: NetworkInterface) -> None:
    if is_managed(interface):
        raise AwsError("AuthFailure", f"{interface.id} is managed by {interface.owner}.")


def _check_border_group(call: Call, request: Request) -> None:
    if (group := request.get("NetworkBorderGroup")) and group != call.region:
        raise AwsError(
            "InvalidParameterValue",
            f"The network border group '{group}' is invalid: the only one is {call.region}.",
        )


def _summary(elastic_ip: ElasticIp) -> Shape:
    return {
        "AllocationId": elastic_ip.id,
        "PublicIp": elastic_ip.address,
        "Domain": DOMAIN,
        "PublicIpv4Pool": POOL,
        "NetworkBorderGroup": elastic_ip.region,
    }


def _shape(tx: Transaction, elastic_ip: ElasticIp) -> Shape:
    shape = _summary(elastic_ip) | {"Tags": tag_list(elastic_ip) or None}
    if association := association_of(tx, elastic_ip):
        interface = tx.require(NetworkInterface, association.interface_id)
        shape |= {
            "AssociationId": association.id,
            "InstanceId": attached_instance_id(interface),
            "NetworkInterfaceId": interface.id,
            "NetworkInterfaceOwnerId": interface.account,
            "PrivateIpAddress": interface.address,
            "SubnetId": interface.subnet_id,
        }
    return shape
