"""Network interfaces and their addresses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from marram.api.ec2.access import access_by_id, all_of, creating, on
from marram.api.ec2.filters import described
from marram.api.ec2.interface_shapes import FILTERS, interface_shape, is_managed
from marram.api.ec2.kinds import GROUP, INTERFACE, SUBNET, distinct
from marram.api.ec2.parameters import Request, at_most_one, attribute_changes, require_attribute
from marram.api.ec2.tagging import new_tags
from marram.api.operation import Access, Call, Replay, Shape, any_resource, operation
from marram.cloud.ec2.address_pool import AddressPool
from marram.cloud.ec2.interfaces import new_interface, usable_groups
from marram.cloud.ec2.records import NetworkInterface, Subnet
from marram.cloud.ec2.removal import remove
from marram.wire.errors import AwsError

if TYPE_CHECKING:
    from types_boto3_ec2 import type_defs as aws

MAX_SECONDARIES = 256
"""Secondary addresses and prefixes together."""
MAX_DESCRIPTION_LENGTH = 255
ON_INTERFACE = on(INTERFACE, "NetworkInterfaceId")
ADDRESS_MEMBERS = [
    "PrivateIpAddresses",
    "SecondaryPrivateIpAddressCount",
    "Ipv4Prefixes",
    "Ipv4PrefixCount",
]
NEW_INTERFACE_DEFAULTS = {"InterfaceType": "interface", "Ipv6AddressCount": 0, "Ipv6PrefixCount": 0}


def on_groups(call: Call, request: Request) -> Iterator[Access]:
    return (access_by_id(call, GROUP, id) for id in distinct(request.get("Groups", [])))


def _created(call: Call, request: Request, id: str) -> Shape:
    return {
        "NetworkInterface": interface_shape(call.tx, INTERFACE.get(call, id)),
        "ClientToken": request.get("ClientToken"),
    }


@operation(
    "ec2",
    "CreateNetworkInterface",
    access=all_of(creating(INTERFACE), on(SUBNET, "SubnetId"), on_groups),
    honours=[
        *ADDRESS_MEMBERS,
        "SubnetId",
        "Groups",
        "Description",
        "PrivateIpAddress",
        "TagSpecifications",
    ],
    defaults=NEW_INTERFACE_DEFAULTS,
    replay=Replay(lambda result: result["NetworkInterface"]["NetworkInterfaceId"], _created),
)
def create_interface(call: Call, request: aws.CreateNetworkInterfaceRequestTypeDef) -> Shape:
    subnet = SUBNET.use(call, request["SubnetId"])
    interface = new_interface(
        call.tx, subnet, request.get("Groups", []), address=primary_address(call, subnet, request)
    )
    call.tx.update(configured(call, interface, request), tags=new_tags(request, INTERFACE))
    return _created(call, request, interface.id)


@operation(
    "ec2",
    "DescribeNetworkInterfaces",
    access=any_resource,
    honours=["NetworkInterfaceIds", "Filters"],
    page_key="NetworkInterfaceId",
)
def describe_interfaces(call: Call, request: aws.DescribeNetworkInterfacesRequestTypeDef) -> Shape:
    interfaces = described(call, request, INTERFACE, "NetworkInterfaceIds", FILTERS)
    return {"NetworkInterfaces": [interface_shape(call.tx, eni) for eni in interfaces]}


@operation("ec2", "DeleteNetworkInterface", access=ON_INTERFACE, honours=["NetworkInterfaceId"])
def delete_interface(call: Call, request: aws.DeleteNetworkInterfaceRequestTypeDef) -> Shape:
    remove(call.tx, require_free(INTERFACE.get(call, request["NetworkInterfaceId"])))
    return {}


@operation(
    "ec2",
    "ModifyNetworkInterfaceAttribute",
    access=all_of(ON_INTERFACE, on_groups),
    honours=["NetworkInterfaceId", "Groups", "Description", "SourceDestCheck"],
    defaults={"AssociatePublicIpAddress": None, "Attachment.DeleteOnTermination": None},
)
def modify_interface(
    call: Call, request: aws.ModifyNetworkInterfaceAttributeRequestTypeDef
) -> Shape:
    require_attribute(request, "NetworkInterfaceId")
    at_most_one(request, "Groups", "Description", "SourceDestCheck")
    interface = _changeable(call, request)
    if "Description" in request:
        call.tx.update(interface, description=_description(request["Description"].get("Value", "")))
    else:
        change_filtering(call, interface, request)
    return {}


@operation(
    "ec2",
    "AssignPrivateIpAddresses",
    access=ON_INTERFACE,
    honours=["NetworkInterfaceId", *ADDRESS_MEMBERS],
)
def assign_addresses(call: Call, request: aws.AssignPrivateIpAddressesRequestTypeDef) -> Shape:
    if not any(map(request.get, ADDRESS_MEMBERS)):
        raise AwsError("MissingParameter", f"Give one of {', '.join(ADDRESS_MEMBERS)}.")
    old = _changeable(call, request)
    addresses, prefixes = request.get("PrivateIpAddresses", []), request.get("Ipv4Prefixes", [])
    new = _assign(call, old, request, addresses, prefixes)
    return {
        "NetworkInterfaceId": new.id,
        "AssignedPrivateIpAddresses": [
            {"PrivateIpAddress": address}
            for address in new.secondary_addresses[len(old.secondary_addresses) :]
        ],
        "AssignedIpv4Prefixes": [{"Ipv4Prefix": p} for p in new.prefixes[len(old.prefixes) :]],
    }


@operation(
    "ec2",
    "UnassignPrivateIpAddresses",
    access=ON_INTERFACE,
    honours=["NetworkInterfaceId", "PrivateIpAddresses", "Ipv4Prefixes"],
)
def unassign_addresses(call: Call, request: aws.UnassignPrivateIpAddressesRequestTypeDef) -> Shape:
    interface = _changeable(call, request)

    def without(held: tuple[str, ...], going: Iterable[str]) -> tuple[str, ...]:
        if strangers := set(going).difference(held):
            raise AwsError(
                "InvalidParameterValue",
                f"{min(strangers)} is not a secondary address or prefix of {interface.id}.",
            )
        return tuple(block for block in held if block not in going)

    call.tx.update(
        interface,
        secondary_addresses=without(
            interface.secondary_addresses, request.get("PrivateIpAddresses", [])
        ),
        prefixes=without(interface.prefixes, request.get("Ipv4Prefixes", [])),
    )
    return {}


def primary_address(call: Call, subnet: Subnet, specification: Request) -> str | None:
    """The one that is asked for, or one that is clear of the secondaries named. None for any."""
    listed = specification.get("PrivateIpAddresses", [])
    given = {item.get("PrivateIpAddress") for item in listed if item.get("Primary")}
    primaries: set[str] = set(filter(None, [*given, specification.get("PrivateIpAddress")]))
    if len(primaries) > 1:
        raise AwsError(
            "InvalidParameterValue",
            f"An interface has one primary address, not {' and '.join(sorted(primaries))}.",
        )
    addresses, prefixes = _named_secondaries(specification)
    if primaries or not (addresses or prefixes):
        return next(iter(primaries), None)
    pool = AddressPool(call.tx, subnet)
    pool.take_prefixes(prefixes)
    return pool.take_addresses(addresses, count=1)[-1]


def _named_secondaries(specification: Request) -> tuple[list[str], list[str]]:
    listed = specification.get("PrivateIpAddresses", [])
    addresses = [item.get("PrivateIpAddress", "") for item in listed if not item.get("Primary")]
    return addresses, [item.get("Ipv4Prefix", "") for item in specification.get("Ipv4Prefixes", [])]


def configured(call: Call, interface: NetworkInterface, specification: Request) -> NetworkInterface:
    """A new interface, with the description and further addresses that were asked for."""
    interface = _assign(call, interface, specification, *_named_secondaries(specification))
    return call.tx.update(interface, description=_description(specification.get("Description", "")))


def change_filtering(call: Call, interface: NetworkInterface, request: Request) -> None:
    """Apply `Groups` and `SourceDestCheck`, which an instance's Modify call has too."""
    changes = attribute_changes(request, source_dest_check="SourceDestCheck")
    if groups := request.get("Groups"):
        changes["group_ids"] = usable_groups(call.tx, interface.vpc_id, groups)
    call.tx.update(interface, **changes)


def require_free(interface: NetworkInterface) -> NetworkInterface:
    if holder := interface.attached_to or interface.owner:
        raise AwsError("InvalidNetworkInterface.InUse", f"{interface.id} is in use by {holder}.")
    return interface


def _changeable(call: Call, request: Request) -> NetworkInterface:
    interface = INTERFACE.get(call, request["NetworkInterfaceId"])
    if is_managed(interface):
        raise AwsError("OperationNotPermitted", f"{interface.id} is managed by {interface.owner}.")
    return interface


def _assign(
    call: Call,
    interface: NetworkInterface,
    request: Request,
    addresses: Sequence[str],
    prefixes: Sequence[str],
) -> NetworkInterface:
    counts = request.get("SecondaryPrivateIpAddressCount", 0), request.get("Ipv4PrefixCount", 0)
    if min(counts) < 0:
        raise AwsError("InvalidParameterValue", f"Cannot assign {min(counts)} addresses.")
    blocks = (interface.secondary_addresses, interface.prefixes, addresses, prefixes)
    total = sum(map(len, blocks)) + sum(counts)
    if total > MAX_SECONDARIES:
        raise AwsError(
            "PrivateIpAddressLimitExceeded",
            f"An interface may have {MAX_SECONDARIES} secondary addresses and prefixes, "
            f"not {total}.",
        )
    if not (addresses or prefixes or any(counts)):
        return interface
    pool = AddressPool(call.tx, call.tx.require(Subnet, interface.subnet_id))
    return call.tx.update(
        interface,
        prefixes=interface.prefixes + pool.take_prefixes(prefixes, counts[1]),
        secondary_addresses=interface.secondary_addresses
        + pool.take_addresses(addresses, counts[0]),
    )


def _description(text: str) -> str:
    if len(text) > MAX_DESCRIPTION_LENGTH:
        raise AwsError(
            "InvalidParameterValue",
            f"A description may have {MAX_DESCRIPTION_LENGTH} characters, not {len(text)}.",
        )
    return text
