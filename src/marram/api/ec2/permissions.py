"""Reads the rules in a request: IpPermissions, or the older members that stand for one."""

from collections.abc import Iterator
from ipaddress import IPv6Network
from itertools import islice
from typing import Any

from marram.api.ec2.kinds import GROUP
from marram.api.ec2.parameters import Request, at_most_one, required
from marram.api.ec2.protocols import checked_ports, protocol_named
from marram.api.ec2.security_groups import checked_text, group_named
from marram.api.operation import Call
from marram.cloud.ec2.cidrs import parse_block, parse_cidr
from marram.cloud.ec2.records import SecurityGroup, SecurityGroupRule
from marram.cloud.ec2.security_groups import (
    MAX_RULES_EACH_WAY,
    draft_rule,
    too_many_rules,
)
from marram.wire.errors import AwsError

PERMISSION_MEMBERS = [
    f"IpPermissions.{member}"
    for member in (
        "IpProtocol",
        "FromPort",
        "ToPort",
        "IpRanges",
        "Ipv6Ranges",
        "UserIdGroupPairs.GroupId",
        "UserIdGroupPairs.GroupName",
        "UserIdGroupPairs.UserId",
        "UserIdGroupPairs.VpcId",
        "UserIdGroupPairs.Description",
    )
]
FLAT_MEMBERS = [
    "IpProtocol",
    "FromPort",
    "ToPort",
    "CidrIp",
    "SourceSecurityGroupName",
    "SourceSecurityGroupOwnerId",
]


def requested_rules(
    call: Call, request: Request, group: SecurityGroup, egress: bool
) -> list[SecurityGroupRule]:
    """A draft for each peer of each permission."""
    drafts = list(islice(_drafts(call, request, group, egress), MAX_RULES_EACH_WAY + 1))
    if len(drafts) > MAX_RULES_EACH_WAY:
        raise too_many_rules(group.id)
    return drafts


def _drafts(
    call: Call, request: Request, group: SecurityGroup, egress: bool
) -> Iterator[SecurityGroupRule]:
    for member in FLAT_MEMBERS:
        at_most_one(request, "IpPermissions", member)
    for permission in request.get("IpPermissions") or _flat_permissions(request):
        protocol = protocol_named(required(permission, "IpProtocol"))
        from_port, to_port = checked_ports(
            protocol, permission.get("FromPort", -1), permission.get("ToPort", -1)
        )
        peers = list(_peers(call, permission, group))
        if not peers:
            raise AwsError("MissingParameter", "A permission must name a CIDR block or a group.")
        for peer, description in peers:
            yield draft_rule(
                group,
                egress=egress,
                protocol=protocol,
                from_port=from_port,
                to_port=to_port,
                description=checked_description(description),
                **peer,
            )


def checked_description(text: str | None) -> str | None:
    return checked_text(text, "rule description") if text else None


def _flat_permissions(request: Request) -> list[Request]:
    at_most_one(request, "CidrIp", "SourceSecurityGroupName")
    if name := request.get("SourceSecurityGroupName"):
        pair = {"GroupName": name, "UserId": request.get("SourceSecurityGroupOwnerId")}
        if "IpProtocol" in request:
            return [{**request, "UserIdGroupPairs": [pair]}]
        # A group with no protocol stands for all of TCP, UDP and ICMP.
        return [
            {"IpProtocol": protocol, "FromPort": low, "ToPort": high, "UserIdGroupPairs": [pair]}
            for protocol, low, high in (("tcp", 0, 65535), ("udp", 0, 65535), ("icmp", -1, -1))
        ]
    if cidr := request.get("CidrIp"):
        return [{**request, "IpRanges": [{"CidrIp": cidr}]}]
    raise AwsError("MissingParameter", "The request must contain the parameter IpPermissions.")


def _peers(
    call: Call, permission: Request, group: SecurityGroup
) -> Iterator[tuple[dict[str, Any], str | None]]:
    for item in permission.get("IpRanges", []):
        yield {"cidr": str(parse_block(required(item, "CidrIp")))}, item.get("Description")
    for item in permission.get("Ipv6Ranges", []):
        block = parse_cidr(required(item, "CidrIpv6"), IPv6Network)
        yield {"ipv6_cidr": str(block)}, item.get("Description")
    for item in permission.get("UserIdGroupPairs", []):
        yield {"peer_group_id": _peer_group(call, item, group).id}, item.get("Description")


def _peer_group(call: Call, pair: Request, group: SecurityGroup) -> SecurityGroup:
    if pair.get("GroupName") and not pair.get("GroupId"):
        peer = group_named(call, group.vpc_id, pair["GroupName"])
    else:
        peer = GROUP.get(call, required(pair, "GroupId"))
    for given, actual in ((pair.get("UserId"), peer.account), (pair.get("VpcId"), peer.vpc_id)):
        if given and given != actual:
            raise AwsError(GROUP.not_found, f"{peer.id} belongs to {actual}, not {given}.")
    if peer.vpc_id != group.vpc_id:
        raise AwsError(
            GROUP.not_found,
            f"{peer.id} is in {peer.vpc_id}, but {group.id} is in {group.vpc_id}.",
        )
    return peer
