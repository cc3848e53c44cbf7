"""The entries of a network ACL."""

from __future__ import annotations

from ipaddress import IPv6Network
from typing import TYPE_CHECKING

from marram.api.ec2.access import on
from marram.api.ec2.kinds import NETWORK_ACL
from marram.api.ec2.parameters import Request, at_most_one, required
from marram.api.ec2.protocols import PROTOCOL_NUMBERS, checked_ports, protocol_named
from marram.api.operation import Call, Shape, operation
from marram.cloud.ec2.cidrs import parse_block, parse_cidr
from marram.cloud.ec2.records import AclEntry, NetworkAcl
from marram.cloud.ec2.security_groups import ALL_PROTOCOLS, ANYWHERE
from marram.wire.errors import AwsError

if TYPE_CHECKING:
    from types_boto3_ec2 import type_defs as aws

MAX_ENTRIES_EACH_WAY = 100
LAST_NUMBER = 32767
"""The entry that denies whatever no other matched."""
ON_ACL = on(NETWORK_ACL, "NetworkAclId")
PLACE_MEMBERS = ["NetworkAclId", "Egress", "RuleNumber"]
ENTRY_MEMBERS = [
    *PLACE_MEMBERS,
    "RuleAction",
    "Protocol",
    "CidrBlock",
    "Ipv6CidrBlock",
    "PortRange",
    "IcmpTypeCode",
]
_RANGE_MEMBERS = {
    **dict.fromkeys(["tcp", "udp"], ("PortRange", "From", "To")),
    **dict.fromkeys(["icmp", "icmpv6"], ("IcmpTypeCode", "Type", "Code")),
}


@operation("ec2", "CreateNetworkAclEntry", access=ON_ACL, honours=ENTRY_MEMBERS)
def create_entry(call: Call, request: aws.CreateNetworkAclEntryRequestTypeDef) -> Shape:
    acl, entry = NETWORK_ACL.get(call, request["NetworkAclId"]), _entry(request)
    numbers = [other.number for other in acl.entries if other.egress == entry.egress]
    if entry.number in numbers:
        raise AwsError("NetworkAclEntryAlreadyExists", f"{acl.id} already has {_name(request)}.")
    if len(numbers) >= MAX_ENTRIES_EACH_WAY:
        raise AwsError(
            "NetworkAclEntryLimitExceeded",
            f"{acl.id} may have {MAX_ENTRIES_EACH_WAY} entries in each direction.",
        )
    call.tx.update(acl, entries=_in_order(*acl.entries, entry))
    return {}


@operation("ec2", "ReplaceNetworkAclEntry", access=ON_ACL, honours=ENTRY_MEMBERS)
def replace_entry(call: Call, request: aws.ReplaceNetworkAclEntryRequestTypeDef) -> Shape:
    acl = NETWORK_ACL.get(call, request["NetworkAclId"])
    call.tx.update(acl, entries=_in_order(*_other_entries(acl, request), _entry(request)))
    return {}


@operation("ec2", "DeleteNetworkAclEntry", access=ON_ACL, honours=PLACE_MEMBERS)
def delete_entry(call: Call, request: aws.DeleteNetworkAclEntryRequestTypeDef) -> Shape:
    acl = NETWORK_ACL.get(call, request["NetworkAclId"])
    call.tx.update(acl, entries=_other_entries(acl, request))
    return {}


def entry_shapes(acl: NetworkAcl) -> list[Shape]:
    last = (
        AclEntry(
            egress=egress, number=LAST_NUMBER, allow=False, protocol=ALL_PROTOCOLS, cidr=ANYWHERE
        )
        for egress in (True, False)
    )
    return [_shape(entry) for entry in _in_order(*acl.entries, *last)]


def _entry(request: Request) -> AclEntry:
    at_most_one(request, "CidrBlock", "Ipv6CidrBlock")
    protocol = protocol_named(request["Protocol"])
    low = high = -1
    if protocol in _RANGE_MEMBERS:
        member, *ends = _RANGE_MEMBERS[protocol]
        low, high = (required(required(request, member), end) for end in ends)
    low, high = checked_ports(protocol, low, high)
    ipv6 = request.get("Ipv6CidrBlock")
    return AclEntry(
        egress=request["Egress"],
        number=_number(request),
        allow=request["RuleAction"] == "allow",
        protocol=protocol,
        from_port=low,
        to_port=high,
        cidr=None if ipv6 else str(parse_block(required(request, "CidrBlock"))),
        ipv6_cidr=str(parse_cidr(ipv6, IPv6Network)) if ipv6 else None,
    )


def _number(request: Request) -> int:
    number: int = request["RuleNumber"]
    if not 0 < number < LAST_NUMBER:
        raise AwsError(
            "InvalidParameterValue",
            f"The rule number {number} is invalid: it must be from 1 to {LAST_NUMBER - 1}.",
        )
    return number


def _other_entries(acl: NetworkAcl, request: Request) -> tuple[AclEntry, ...]:
    place = request["Egress"], _number(request)
    others = tuple(entry for entry in acl.entries if (entry.egress, entry.number) != place)
    if others == acl.entries:
        raise AwsError("InvalidNetworkAclEntry.NotFound", f"{acl.id} lacks {_name(request)}.")
    return others


def _in_order(*entries: AclEntry) -> tuple[AclEntry, ...]:
    return tuple(sorted(entries, key=lambda entry: (not entry.egress, entry.number)))


def _name(request: Request) -> str:
    return f"an {'outbound' if request['Egress'] else 'inbound'} entry {request['RuleNumber']}"


def _shape(entry: AclEntry) -> Shape:
    shape: Shape = {
        "Egress": entry.egress,
        "RuleNumber": entry.number,
        "RuleAction": "allow" if entry.allow else "deny",
        "Protocol": PROTOCOL_NUMBERS.get(entry.protocol, entry.protocol),
        "CidrBlock": entry.cidr,
        "Ipv6CidrBlock": entry.ipv6_cidr,
    }
    if entry.protocol in _RANGE_MEMBERS:
        member, low, high = _RANGE_MEMBERS[entry.protocol]
        shape[member] = {low: entry.from_port, high: entry.to_port}
    return shape
