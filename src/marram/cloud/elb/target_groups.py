"""Target groups, and the rules for their health checks."""

import re
from collections.abc import Mapping

from marram.cloud.ec2.records import Vpc
from marram.cloud.elb.names import check_name
from marram.cloud.elb.records import (
    HTTP_PROTOCOLS,
    UDP_PROTOCOLS,
    CheckProtocol,
    GroupAttributes,
    HealthCheck,
    Protocol,
    ProtocolVersion,
    TargetGroup,
    TargetType,
    new_elb_id,
)
from marram.cloud.elb.routing import rules_forwarding_to, targets_of
from marram.cloud.quotas import require_room
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown

MAX_MATCHER_PARTS = 64


def default_health_check(
    protocol: Protocol, version: ProtocolVersion | None = None, by: CheckProtocol | None = None
) -> HealthCheck:
    """For a group of this protocol and version, whose targets are checked `by` that protocol."""
    if by == "TCP" or (by is None and protocol not in HTTP_PROTOCOLS):
        return HealthCheck(protocol="TCP", timeout_seconds=10)
    by = by or "HTTP"
    if version == "GRPC":
        return HealthCheck(protocol=by, path="/AWS.ALB/healthcheck", matcher="12")
    if protocol in HTTP_PROTOCOLS:
        return HealthCheck(protocol=by, path="/", matcher="200")
    timeout = 6 if by == "HTTP" else 10
    return HealthCheck(protocol=by, path="/", matcher="200-399", timeout_seconds=timeout)


def new_target_group(
    tx: Transaction,
    vpc: Vpc,
    name: str,
    protocol: Protocol,
    port: int,
    target_type: TargetType = "instance",
    *,
    protocol_version: ProtocolVersion | None = None,
    health_check: HealthCheck | None = None,
    tags: Mapping[str, str] | None = None,
    owner: str | None = None,
) -> TargetGroup:
    check_name("target group", name)
    others = tx.all(TargetGroup, account=vpc.account, region=vpc.region, deleting=False)
    if any(other.name == name for other in others):
        message = f"A target group named '{name}' exists, with other settings."
        raise AwsError("DuplicateTargetGroupName", message)
    require_room(tx, "target-groups", vpc.account)
    draft = TargetGroup(
        id=new_elb_id(),
        account=vpc.account,
        region=vpc.region,
        tags=dict(tags or {}),
        owner=owner,
        name=name,
        vpc_id=vpc.id,
        target_type=target_type,
        protocol=protocol,
        protocol_version=(protocol_version or "HTTP1") if protocol in HTTP_PROTOCOLS else None,
        port=port,
        health_check=health_check or default_health_check(protocol, protocol_version),
        attributes=_default_attributes(protocol, target_type),
    )
    return set_health_check(tx, draft, draft.health_check)


def set_health_check(tx: Transaction, group: TargetGroup, check: HealthCheck) -> TargetGroup:
    if fault := _fault_of(group, check):
        raise AwsError("ValidationError", f"The health check of '{group.name}' {fault}.")
    return tx.update(group, health_check=check)


def set_group_attributes(
    tx: Transaction, group: TargetGroup, attributes: GroupAttributes
) -> TargetGroup:
    if fault := _conflict_in(group, attributes):
        raise AwsError("InvalidConfigurationRequest", f"The target group '{group.name}' {fault}.")
    return tx.update(group, attributes=attributes)


def delete_target_group(tx: Transaction, group: TargetGroup) -> None:
    """Its name is free at once."""
    if rules := rules_forwarding_to(tx, group):
        raise AwsError(  # Terraform tries again when it sees these words.
            "ResourceInUse",
            f"Target group '{group.arn}' is currently in use by a listener or a rule: "
            f"{rules[0].arn}",
        )
    for target in targets_of(tx, group):
        tx.delete(target)
    if tx.dependants(group):
        tx.update(group, deleting=True)
    else:
        tx.delete(group)


def _default_attributes(protocol: Protocol, target_type: TargetType) -> GroupAttributes:
    if protocol in HTTP_PROTOCOLS:
        return GroupAttributes()
    return GroupAttributes(
        stickiness_type="source_ip",
        preserve_client_ip=target_type == "instance" or protocol in UDP_PROTOCOLS,
        terminate_when_drained=protocol in UDP_PROTOCOLS,
    )


def _conflict_in(group: TargetGroup, attributes: GroupAttributes) -> str | None:
    if group.protocol in UDP_PROTOCOLS and not attributes.preserve_client_ip:
        return f"is {group.protocol}, so it always preserves the client's address"
    if group.protocol == "TLS" and attributes.sticky:
        return "is TLS, so it cannot be sticky"
    if attributes.slow_start_seconds and attributes.algorithm != "round_robin":
        return f"cannot have both slow start and {attributes.algorithm}"
    if attributes.app_cookie_name.startswith("AWSALB"):
        return "cannot use a cookie name that starts with AWSALB, which is reserved"
    by_cookie = attributes.sticky and attributes.stickiness_type == "app_cookie"
    if by_cookie and not attributes.app_cookie_name:
        return "needs stickiness.app_cookie.cookie_name to be sticky by app_cookie"
    return None


def _fault_of(group: TargetGroup, check: HealthCheck) -> str | None:
    http = group.protocol in HTTP_PROTOCOLS
    if check.timeout_seconds > check.interval_seconds - (1 if http else 0):
        return (
            f"has a timeout of {check.timeout_seconds} s, which must be "
            f"{'less than' if http else 'at most'} its interval of {check.interval_seconds} s"
        )
    if check.protocol == "TCP":
        if http:
            return f"cannot be TCP, because the group's protocol is {group.protocol}"
        return "is TCP, so it takes no path or matcher" if check.path or check.matcher else None
    if not re.fullmatch(r"/[!-~]*", check.path or ""):
        return f"has the path {shown(check.path)}, which must be '/' and ASCII without spaces"
    low, high = (0, 99) if group.protocol_version == "GRPC" else (200, 499 if http else 599)
    if not _is_matcher(check.matcher or "", low, high):
        return (
            f"has the matcher {shown(check.matcher)}, "
            f"which must list codes or ranges from {low} to {high}"
        )
    return None


def _is_matcher(text: str, low: int, high: int) -> bool:
    parts = [re.fullmatch(r"([0-9]{1,3})(?:-([0-9]{1,3}))?", part) for part in text.split(",")]
    return len(parts) <= MAX_MATCHER_PARTS and all(
        part and low <= int(part[1]) <= int(part[2] or part[1]) <= high for part in parts
    )
