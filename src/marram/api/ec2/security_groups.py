"""Security groups."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from marram.api.ec2.access import access_by_id, access_to, all_of, creating
from marram.api.ec2.filters import Filters, Reader, described
from marram.api.ec2.kinds import GROUP, VPC, arn_of
from marram.api.ec2.parameters import Request, required
from marram.api.ec2.tagging import new_tags, tag_list
from marram.api.ec2.vpcs import default_vpc
from marram.api.operation import Access, Call, Shape, any_resource, operation
from marram.cloud.ec2.records import SecurityGroup, SecurityGroupRule
from marram.cloud.ec2.removal import remove
from marram.cloud.ec2.security_groups import DEFAULT_NAME, PORTED_PROTOCOLS, new_group
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

if TYPE_CHECKING:
    from types_boto3_ec2 import type_defs as aws

_TEXT = re.compile(r"[a-zA-Z0-9 ._\-:/()#,@\[\]+=&;{}!$*]{0,255}")
_RULE_FILTERS = {
    "cidr": "cidr",
    "ipv6-cidr": "ipv6_cidr",
    "group-id": "peer_group_id",
    "protocol": "protocol",
    "from-port": "from_port",
    "to-port": "to_port",
}


def _of_rules(field: str, egress: bool) -> Reader[SecurityGroup]:
    return lambda tx, group: [getattr(rule, field) for rule in _rules(tx, group, egress)]


FILTERS: Filters[SecurityGroup] = {
    "group-id": "id",
    "group-name": "name",
    "description": "description",
    "vpc-id": "vpc_id",
    **{
        prefix + name: _of_rules(field, egress)
        for prefix, egress in (("ip-permission.", False), ("egress.ip-permission.", True))
        for name, field in _RULE_FILTERS.items()
    },
}


def on_group(call: Call, request: Request) -> Iterator[Access]:
    if id := request.get("GroupId"):
        yield access_by_id(call, GROUP, id)
    else:
        yield access_to(requested_group(call, request))


def _vpc_id(call: Call, request: Request) -> str:
    return request.get("VpcId") or default_vpc(call).id


@operation(
    "ec2",
    "CreateSecurityGroup",
    access=all_of(
        creating(GROUP), lambda call, request: [access_by_id(call, VPC, _vpc_id(call, request))]
    ),
    honours=["GroupName", "Description", "VpcId", "TagSpecifications"],
)
def create_group(call: Call, request: aws.CreateSecurityGroupRequestTypeDef) -> Shape:
    vpc = VPC.use(call, _vpc_id(call, request))
    name = checked_text(required(request, "GroupName"), "group name")
    description = checked_text(required(request, "Description"), "group description")
    if name.startswith("sg-") or name.lower() == DEFAULT_NAME:
        raise AwsError(
            "InvalidParameterValue",
            f"The group name '{name}' is reserved: it may not be 'default' or start with 'sg-'.",
        )
    group = new_group(call.tx, vpc, name, description, tags=new_tags(request, GROUP))
    return {"GroupId": group.id, "SecurityGroupArn": arn_of(group), "Tags": tag_list(group) or None}


@operation(
    "ec2",
    "DescribeSecurityGroups",
    access=any_resource,
    honours=["GroupIds", "GroupNames", "Filters"],
    page_key="GroupId",
)
def describe_groups(call: Call, request: aws.DescribeSecurityGroupsRequestTypeDef) -> Shape:
    named = [group_named(call, default_vpc(call).id, n).id for n in request.get("GroupNames", [])]
    by_ids = {**request, "GroupIds": [*request.get("GroupIds", []), *named]}
    groups = described(call, by_ids, GROUP, "GroupIds", FILTERS)
    return {"SecurityGroups": [_shape(call.tx, group) for group in groups]}


@operation("ec2", "DeleteSecurityGroup", access=on_group, honours=["GroupId", "GroupName"])
def delete_group(call: Call, request: aws.DeleteSecurityGroupRequestTypeDef) -> Shape:
    group = requested_group(call, request)
    if group.name == DEFAULT_NAME:
        raise AwsError("CannotDelete", f"{group.id} is the default group of {group.vpc_id}.")
    remove(call.tx, group)
    return {"Return": True, "GroupId": group.id}


def requested_group(call: Call, request: Request) -> SecurityGroup:
    """The group that a request gives by id, or by its name in the default VPC."""
    if request.get("GroupName") and not request.get("GroupId"):
        return group_named(call, default_vpc(call).id, request["GroupName"])
    return GROUP.get(call, required(request, "GroupId"))


def group_named(call: Call, vpc_id: str, name: str) -> SecurityGroup:
    if group := call.tx.find(SecurityGroup, vpc_id=vpc_id, name=name):
        return group
    raise AwsError(GROUP.not_found, f"The security group '{name}' does not exist in {vpc_id}.")


def launch_group_ids(
    call: Call, vpc_id: str, ids: Iterable[str], names: Iterable[str]
) -> list[str]:
    """A launch may give its groups both ways."""
    groups = [*GROUP.get_each(call, ids), *(group_named(call, vpc_id, name) for name in names)]
    return [group.id for group in groups]


def group_identifiers(tx: Transaction, ids: Iterable[str]) -> list[Shape]:
    return [{"GroupId": id, "GroupName": tx.require(SecurityGroup, id).name} for id in ids]


def checked_text(text: str, what: str) -> str:
    if not _TEXT.fullmatch(text):
        raise AwsError(
            "InvalidParameterValue",
            f"Invalid {what} '{text[:255]}': it may have 255 characters from "
            "a-z, A-Z, 0-9, spaces and ._-:/()#,@[]+=&;{}!$*",
        )
    return text


def _rules(tx: Transaction, group: SecurityGroup, egress: bool) -> list[SecurityGroupRule]:
    return tx.all(SecurityGroupRule, group_id=group.id, egress=egress)


def _permissions(rules: list[SecurityGroupRule]) -> list[Shape]:
    """Rules that differ only in their peers are shown as one permission."""
    permissions: dict[tuple[str, int, int], Shape] = {}
    for rule in rules:
        ported = rule.protocol in PORTED_PROTOCOLS
        permission = permissions.setdefault(
            (rule.protocol, rule.from_port, rule.to_port),
            {
                "IpProtocol": rule.protocol,
                "FromPort": rule.from_port if ported else None,
                "ToPort": rule.to_port if ported else None,
                "IpRanges": [],
                "Ipv6Ranges": [],
                "UserIdGroupPairs": [],
                "PrefixListIds": [],
            },
        )
        peer = {"Description": rule.description}
        if rule.cidr:
            permission["IpRanges"].append(peer | {"CidrIp": rule.cidr})
        elif rule.ipv6_cidr:
            permission["Ipv6Ranges"].append(peer | {"CidrIpv6": rule.ipv6_cidr})
        else:
            pair = {"GroupId": rule.peer_group_id, "UserId": rule.account}
            permission["UserIdGroupPairs"].append(peer | pair)
    return list(permissions.values())


def _shape(tx: Transaction, group: SecurityGroup) -> Shape:
    return {
        "GroupId": group.id,
        "SecurityGroupArn": arn_of(group),
        "GroupName": group.name,
        "Description": group.description,
        "VpcId": group.vpc_id,
        "OwnerId": group.account,
        "IpPermissions": _permissions(_rules(tx, group, egress=False)),
        "IpPermissionsEgress": _permissions(_rules(tx, group, egress=True)),
        "Tags": tag_list(group) or None,
    }
