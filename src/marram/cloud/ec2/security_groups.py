"""Security groups and their rules."""

from collections.abc import Hashable, Mapping

from marram.cloud.ec2.records import SecurityGroup, SecurityGroupRule, Vpc
from marram.cloud.record import new_id
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

DEFAULT_NAME = "default"
MAX_RULES_EACH_WAY = 500
ALL_PROTOCOLS = "-1"
PORTED_PROTOCOLS = ("tcp", "udp", "icmp", "icmpv6")
ANYWHERE = "0.0.0.0/0"


def new_group(
    tx: Transaction,
    vpc: Vpc,
    name: str,
    description: str,
    *,
    tags: Mapping[str, str],
    owner: str | None = None,
) -> SecurityGroup:
    """A group that lets everything out and nothing in."""
    if tx.find(SecurityGroup, vpc_id=vpc.id, folded_name=name.lower()):
        raise AwsError(
            "InvalidGroup.Duplicate",
            f"The security group '{name}' already exists for VPC '{vpc.id}'.",
        )
    group = SecurityGroup(
        id=new_id("sg"),
        account=vpc.account,
        region=vpc.region,
        tags=dict(tags),
        owner=owner,
        vpc_id=vpc.id,
        name=name,
        description=description,
    )
    add_rule(tx, tx.put(group), egress=True, protocol=ALL_PROTOCOLS, cidr=ANYWHERE)
    return group


def default_group(tx: Transaction, vpc_id: str) -> SecurityGroup:
    (group,) = tx.all(SecurityGroup, vpc_id=vpc_id, name=DEFAULT_NAME)
    return group


def draft_rule(
    group: SecurityGroup,
    *,
    egress: bool,
    protocol: str,
    from_port: int = -1,
    to_port: int = -1,
    cidr: str | None = None,
    ipv6_cidr: str | None = None,
    peer_group_id: str | None = None,
    description: str | None = None,
) -> SecurityGroupRule:
    """A rule that is not stored yet: to be added, or to look for its like."""
    return SecurityGroupRule(
        id=new_id("sgr"),
        account=group.account,
        region=group.region,
        owner=group.key,
        group_id=group.id,
        egress=egress,
        protocol=protocol,
        from_port=from_port,
        to_port=to_port,
        cidr=cidr,
        ipv6_cidr=ipv6_cidr,
        peer_group_id=peer_group_id,
        description=description,
    )


def add_rule(
    tx: Transaction,
    group: SecurityGroup,
    *,
    egress: bool,
    protocol: str,
    from_port: int = -1,
    to_port: int = -1,
    cidr: str | None = None,
    peer_group_id: str | None = None,
    description: str | None = None,
) -> SecurityGroupRule:
    rule = draft_rule(
        group,
        egress=egress,
        protocol=protocol,
        from_port=from_port,
        to_port=to_port,
        cidr=cidr,
        peer_group_id=peer_group_id,
        description=description,
    )
    return put_rule(tx, rule)


def put_rule(tx: Transaction, rule: SecurityGroupRule) -> SecurityGroupRule:
    """Store a new or changed rule, unless it repeats another or passes the quota."""
    others = [other for other in _same_direction(tx, rule) if other.id != rule.id]
    if any(_effect(other) == _effect(rule) for other in others):
        raise AwsError(
            "InvalidPermission.Duplicate",
            f'The rule "{_text(rule)}" already exists in {rule.group_id}.',
        )
    if len(others) >= MAX_RULES_EACH_WAY:
        raise too_many_rules(rule.group_id)
    return tx.put(rule)


def too_many_rules(group_id: str) -> AwsError:
    return AwsError(
        "RulesPerSecurityGroupLimitExceeded",
        f"{group_id} may have {MAX_RULES_EACH_WAY} rules in each direction.",
    )


def has_rule_like(tx: Transaction, draft: SecurityGroupRule) -> bool:
    return any(_effect(rule) == _effect(draft) for rule in _same_direction(tx, draft))


def rule_like(tx: Transaction, draft: SecurityGroupRule) -> SecurityGroupRule:
    """The stored rule that allows the same traffic."""
    for rule in _same_direction(tx, draft):
        if _effect(rule) == _effect(draft):
            return rule
    raise AwsError(
        "InvalidPermission.NotFound",
        f'The rule "{_text(draft)}" does not exist in {draft.group_id}.',
    )


def _text(rule: SecurityGroupRule) -> str:
    peer, protocol, from_port, to_port = _effect(rule)
    return f"peer: {peer}, protocol: {protocol}, from port: {from_port}, to port: {to_port}"


def _same_direction(tx: Transaction, rule: SecurityGroupRule) -> list[SecurityGroupRule]:
    rules = tx.all(SecurityGroupRule, group_id=rule.group_id)
    return [other for other in rules if other.egress == rule.egress]


def _effect(rule: SecurityGroupRule) -> tuple[Hashable, ...]:
    peer = rule.cidr or rule.ipv6_cidr or rule.peer_group_id
    return peer, rule.protocol, rule.from_port, rule.to_port
