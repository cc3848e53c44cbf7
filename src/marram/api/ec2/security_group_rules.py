"""Security group rules. Each call exists for both directions, and is written once."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from marram.api.ec2.access import access_by_id, access_to_create, all_of
from marram.api.ec2.filters import Filters, described
from marram.api.ec2.kinds import GROUP, RULE, arn_of, distinct
from marram.api.ec2.parameters import Request, at_most_one, required
from marram.api.ec2.permissions import (
    FLAT_MEMBERS,
    PERMISSION_MEMBERS,
    checked_description,
    requested_rules,
)
from marram.api.ec2.security_groups import on_group, requested_group
from marram.api.ec2.tagging import new_tags, specified_tags, tag_list
from marram.api.operation import Access, Call, Shape, any_resource, operation
from marram.cloud.ec2.records import SecurityGroup, SecurityGroupRule
from marram.cloud.ec2.security_groups import put_rule, rule_like
from marram.wire.errors import AwsError

if TYPE_CHECKING:
    from types_boto3_ec2 import type_defs as aws

FILTERS: Filters[SecurityGroupRule] = {"security-group-rule-id": "id", "group-id": "group_id"}
PEER_MEMBERS = {
    "CidrIpv4": ("IpRanges", "CidrIp"),
    "CidrIpv6": ("Ipv6Ranges", "CidrIpv6"),
    "ReferencedGroupId": ("UserIdGroupPairs", "GroupId"),
}
"""A rule's members, each with the list and the member that a permission has for it."""


def _on_tagged_rules(action: str, call: Call, request: Request) -> Iterable[Access]:
    return access_to_create(call, request, RULE, action) if specified_tags(request, RULE) else ()


def authorize(call: Call, request: Request, *, egress: bool) -> Shape:
    group = GROUP.use(call, requested_group(call, request).id)
    tags = new_tags(request, RULE)
    drafts = requested_rules(call, request, group, egress)
    rules = [_store(call, replace(draft, tags=tags)) for draft in drafts]
    return {"Return": True, "SecurityGroupRules": [_shape(rule) for rule in rules]}


def revoke(call: Call, request: Request, *, egress: bool) -> Shape:
    group = requested_group(call, request)
    for member in ("IpPermissions", *FLAT_MEMBERS):
        at_most_one(request, "SecurityGroupRuleIds", member)
    if ids := request.get("SecurityGroupRuleIds"):
        rules = {id: _rule_of(call, group, egress, id) for id in ids}
    else:
        found = (rule_like(call.tx, d) for d in requested_rules(call, request, group, egress))
        rules = {rule.id: rule for rule in found}
    for rule in rules.values():
        call.tx.delete(rule)
    revoked = [
        _summary(rule) | {"ReferencedGroupId": rule.peer_group_id} for rule in rules.values()
    ]
    return {"Return": True, "RevokedSecurityGroupRules": revoked}


def update_descriptions(call: Call, request: Request, *, egress: bool) -> Shape:
    group = requested_group(call, request)
    at_most_one(request, "SecurityGroupRuleDescriptions", "IpPermissions")
    if changes := request.get("SecurityGroupRuleDescriptions"):
        for change in changes:
            rule = _rule_of(call, group, egress, required(change, "SecurityGroupRuleId"))
            call.tx.update(rule, description=checked_description(change.get("Description")))
    else:
        for draft in requested_rules(call, request, group, egress):
            call.tx.update(rule_like(call.tx, draft), description=draft.description)
    return {"Return": True}


def _register(direction: str, *, egress: bool) -> None:
    members = ["GroupId", *PERMISSION_MEMBERS]
    by_name = [] if egress else ["GroupName"]
    operation(
        "ec2",
        f"AuthorizeSecurityGroup{direction}",
        access=all_of(on_group, partial(_on_tagged_rules, f"AuthorizeSecurityGroup{direction}")),
        honours=[*members, *by_name, *FLAT_MEMBERS, "TagSpecifications"],
    )(partial(authorize, egress=egress))
    operation(
        "ec2",
        f"RevokeSecurityGroup{direction}",
        access=on_group,
        honours=[*members, *by_name, *FLAT_MEMBERS, "SecurityGroupRuleIds"],
    )(partial(revoke, egress=egress))
    operation(
        "ec2",
        f"UpdateSecurityGroupRuleDescriptions{direction}",
        access=on_group,
        honours=[*members, "GroupName", "SecurityGroupRuleDescriptions"],
    )(partial(update_descriptions, egress=egress))


_register("Ingress", egress=False)
_register("Egress", egress=True)


def _on_modified_rules(call: Call, request: Request) -> Iterable[Access]:
    ids = (change["SecurityGroupRuleId"] for change in request["SecurityGroupRules"])
    return (access_by_id(call, RULE, id) for id in distinct(ids))


@operation(
    "ec2",
    "ModifySecurityGroupRules",
    access=all_of(on_group, _on_modified_rules),
    honours=[
        "GroupId",
        "SecurityGroupRules.SecurityGroupRuleId",
        *(
            f"SecurityGroupRules.SecurityGroupRule.{member}"
            for member in ("IpProtocol", "FromPort", "ToPort", "Description", *PEER_MEMBERS)
        ),
    ],
)
def modify_rules(call: Call, request: aws.ModifySecurityGroupRulesRequestTypeDef) -> Shape:
    group = GROUP.use(call, request["GroupId"])
    for change in request["SecurityGroupRules"]:
        old = RULE.get(call, change["SecurityGroupRuleId"])
        if old.group_id != group.id:
            raise AwsError(RULE.not_found, f"{old.id} is not a rule of {group.id}.")
        permission = _as_permission(old, required(change, "SecurityGroupRule"))
        (new,) = requested_rules(call, {"IpPermissions": [permission]}, group, old.egress)
        _store(call, replace(new, id=old.id, created=old.created, tags=old.tags))
    return {"Return": True}


@operation(
    "ec2",
    "DescribeSecurityGroupRules",
    access=any_resource,
    honours=["SecurityGroupRuleIds", "Filters"],
    page_key="SecurityGroupRuleId",
)
def describe_rules(call: Call, request: aws.DescribeSecurityGroupRulesRequestTypeDef) -> Shape:
    rules = described(call, request, RULE, "SecurityGroupRuleIds", FILTERS)
    return {"SecurityGroupRules": [_shape(rule) for rule in rules]}


def _store(call: Call, rule: SecurityGroupRule) -> SecurityGroupRule:
    if rule.peer_group_id:
        GROUP.use(call, rule.peer_group_id)
    return put_rule(call.tx, rule)


def _as_permission(old: SecurityGroupRule, wanted: Request) -> Request:
    """What ModifySecurityGroupRules asks for, in the form that the other calls take."""
    at_most_one(wanted, *PEER_MEMBERS)
    member = "CidrIpv4" if old.cidr else "CidrIpv6" if old.ipv6_cidr else "ReferencedGroupId"
    if not wanted.get(member):
        raise AwsError(
            "InvalidParameterValue", f"{old.id} keeps its kind of peer, so give {member}."
        )
    peers, peer = PEER_MEMBERS[member]
    return {**wanted, peers: [{peer: wanted[member], "Description": wanted.get("Description")}]}


def _rule_of(call: Call, group: SecurityGroup, egress: bool, id: str) -> SecurityGroupRule:
    rule = RULE.get(call, id)
    if (rule.group_id, rule.egress) != (group.id, egress):
        direction = "an outbound" if egress else "an inbound"
        raise AwsError(RULE.not_found, f"{id} is not {direction} rule of {group.id}.")
    return rule


def _summary(rule: SecurityGroupRule) -> Shape:
    return {
        "SecurityGroupRuleId": rule.id,
        "GroupId": rule.group_id,
        "IsEgress": rule.egress,
        "IpProtocol": rule.protocol,
        "FromPort": rule.from_port,
        "ToPort": rule.to_port,
        "CidrIpv4": rule.cidr,
        "CidrIpv6": rule.ipv6_cidr,
        "Description": rule.description,
    }


def _shape(rule: SecurityGroupRule) -> Shape:
    peer = {"GroupId": rule.peer_group_id, "UserId": rule.account}
    return _summary(rule) | {
        "SecurityGroupRuleArn": arn_of(rule),
        "GroupOwnerId": rule.account,
        "ReferencedGroupInfo": peer if rule.peer_group_id else None,
        "Tags": tag_list(rule),
    }
