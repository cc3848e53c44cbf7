"""Target groups."""

from collections.abc import Iterable
from typing import Any, get_args

from msgspec.structs import replace

from marram.api.elbv2.lookup import BALANCER, GROUP, creation, from_ec2, future_arn
from marram.api.elbv2.parameters import needed, one_of, refuse_value
from marram.api.elbv2.tagging import tagged
from marram.api.elbv2.text import port_number
from marram.api.operation import Access, Call, Shape, any_resource, operation
from marram.cloud.ec2.records import Vpc
from marram.cloud.elb import target_groups
from marram.cloud.elb.records import (
    HTTP_PROTOCOLS,
    CheckProtocol,
    HealthCheck,
    Protocol,
    ProtocolVersion,
    TargetGroup,
    TargetType,
)
from marram.cloud.elb.routing import balancer_of, groups_of
from marram.cloud.elb.target_groups import default_health_check
from marram.wire.errors import AwsError, shown

TRAFFIC_PORT = "traffic-port"
CHECK_FIELDS = {
    "HealthCheckProtocol": "protocol",
    "HealthCheckPath": "path",
    "HealthCheckIntervalSeconds": "interval_seconds",
    "HealthCheckTimeoutSeconds": "timeout_seconds",
    "HealthyThresholdCount": "healthy_threshold",
    "UnhealthyThresholdCount": "unhealthy_threshold",
}
CHECK_MEMBERS = [*CHECK_FIELDS, "HealthCheckEnabled", "HealthCheckPort", "Matcher"]


def _creation(call: Call, request: Shape) -> Iterable[Access]:
    arn = future_arn(call, f"targetgroup/{request['Name']}")
    return creation("CreateTargetGroup", request, Access(arn), arn)


@operation(
    "elbv2",
    "CreateTargetGroup",
    access=_creation,
    honours=[
        *("Name", "VpcId", "TargetType", "Protocol", "ProtocolVersion", "Port"),
        *("IpAddressType", "Tags", *CHECK_MEMBERS),
    ],
)
def create_target_group(call: Call, request: Shape) -> Shape:
    refuse_value(request, "TargetType", get_args(TargetType))
    refuse_value(request, "Protocol", get_args(Protocol))
    refuse_value(request, "IpAddressType", ("ipv4",))
    vpc = from_ec2(call, Vpc, needed(request, "VpcId"), "ValidationError")
    protocol, version = needed(request, "Protocol"), _version(request)
    start = default_health_check(protocol, version, request.get("HealthCheckProtocol"))
    settings: dict[str, Any] = {
        "name": request["Name"],
        "protocol": protocol,
        "protocol_version": version,
        "port": needed(request, "Port"),
        "target_type": request.get("TargetType", "instance"),
        "health_check": _health_check(start, version, request),
    }
    tags = tagged({}, request)
    for twin in GROUP.all(call, name=request["Name"], vpc_id=vpc.id):
        if twin == replace(twin, tags=twin.tags | tags, **settings):
            return {"TargetGroups": [_shape(call, twin)]}
    group = target_groups.new_target_group(call.tx, vpc, tags=tags, **settings)
    return {"TargetGroups": [_shape(call, group)]}


@operation(
    "elbv2", "ModifyTargetGroup", access=GROUP.access(), honours=["TargetGroupArn", *CHECK_MEMBERS]
)
def modify_target_group(call: Call, request: Shape) -> Shape:
    group = GROUP.of(call, request)
    check, by = group.health_check, request.get("HealthCheckProtocol")
    if by and (by == "TCP") != (check.protocol == "TCP"):
        usual = default_health_check(group.protocol, group.protocol_version, by)
        check = replace(check, path=usual.path, matcher=usual.matcher)
    check = _health_check(check, group.protocol_version, request)
    return {"TargetGroups": [_shape(call, target_groups.set_health_check(call.tx, group, check))]}


@operation(
    "elbv2",
    "DescribeTargetGroups",
    access=any_resource,
    honours=["LoadBalancerArn", "TargetGroupArns", "Names"],
    page_key="TargetGroupName",
)
def describe_target_groups(call: Call, request: Shape) -> Shape:
    match one_of(request, "LoadBalancerArn", "TargetGroupArns", "Names"):
        case "LoadBalancerArn":
            found = groups_of(call.tx, BALANCER.of(call, request))
        case "TargetGroupArns":
            found = GROUP.require_all(call, request["TargetGroupArns"])
        case "Names":
            found = GROUP.named(call, request["Names"])
        case _:
            found = GROUP.all(call)
    return {"TargetGroups": [_shape(call, group) for group in found]}


@operation("elbv2", "DeleteTargetGroup", access=GROUP.access(), honours=["TargetGroupArn"])
def delete_target_group(call: Call, request: Shape) -> Shape:
    if group := GROUP.find(call, request["TargetGroupArn"]):
        target_groups.delete_target_group(call.tx, group)
    return {}


def _version(request: Shape) -> ProtocolVersion | None:
    given = request.get("ProtocolVersion")
    if request["Protocol"] not in HTTP_PROTOCOLS:
        if given:
            message = f"A {request['Protocol']} target group takes no ProtocolVersion."
            raise AwsError("ValidationError", message)
        return None
    versions: tuple[ProtocolVersion, ...] = get_args(ProtocolVersion)
    for version in versions:
        if version == (given or "HTTP1").upper():
            return version
    message = f"The ProtocolVersion {shown(given)} is none of {', '.join(versions)}."
    raise AwsError("ValidationError", message)


def _health_check(start: HealthCheck, version: str | None, request: Shape) -> HealthCheck:
    if request.get("HealthCheckEnabled") is False:
        message = "HealthCheckEnabled must be true for instance and ip targets."
        raise AwsError("ValidationError", message)
    changes = {field: request[name] for name, field in CHECK_FIELDS.items() if name in request}
    if changes.get("protocol", "TCP") not in get_args(CheckProtocol):
        message = f"The HealthCheckProtocol {changes['protocol']} is none of HTTP, HTTPS, TCP."
        raise AwsError("ValidationError", message)
    if port := request.get("HealthCheckPort"):
        changes["port"] = None if port == TRAFFIC_PORT else port_number("HealthCheckPort", port)
    for member, codes in request.get("Matcher", {}).items():
        if not codes:
            continue
        if member != _matcher_member(version):
            message = f"This group's Matcher takes {_matcher_member(version)}, and not {member}."
            raise AwsError("ValidationError", message)
        changes["matcher"] = codes
    return replace(start, **changes)


def _matcher_member(version: str | None) -> str:
    return "GrpcCode" if version == "GRPC" else "HttpCode"


def _shape(call: Call, group: TargetGroup) -> Shape:
    check, balancer = group.health_check, balancer_of(call.tx, group)
    matcher = {_matcher_member(group.protocol_version): check.matcher}
    return {
        "TargetGroupArn": group.arn,
        "TargetGroupName": group.name,
        "VpcId": group.vpc_id,
        "TargetType": group.target_type,
        "Protocol": group.protocol,
        "ProtocolVersion": group.protocol_version,
        "Port": group.port,
        "IpAddressType": "ipv4",
        "LoadBalancerArns": [balancer.arn] if balancer else [],
        "HealthCheckEnabled": True,
        "HealthCheckPort": str(check.port or TRAFFIC_PORT),
        "Matcher": matcher if check.matcher else None,
        **{name: getattr(check, field) for name, field in CHECK_FIELDS.items()},
    }
