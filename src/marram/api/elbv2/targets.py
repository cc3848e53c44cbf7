"""Targets, and their health."""

from marram.api.elbv2.lookup import GROUP
from marram.api.operation import Call, Shape, any_resource, operation
from marram.cloud.elb import targets
from marram.cloud.elb.health import NOT_REGISTERED, Verdict, health_of
from marram.cloud.elb.records import Target, TargetGroup
from marram.cloud.elb.routing import ANY_ZONE, balancer_of
from marram.cloud.elb.targets import Endpoint, by_endpoint
from marram.wire.errors import AwsError, shown

MEMBERS = ["TargetGroupArn", "Targets.Id", "Targets.Port", "Targets.AvailabilityZone"]


@operation("elbv2", "RegisterTargets", access=GROUP.access(), honours=MEMBERS)
def register_targets(call: Call, request: Shape) -> Shape:
    group = GROUP.of(call, request)
    targets.register_targets(call.tx, group, _endpoints(group, request))
    known = by_endpoint(call.tx, group)
    for item, endpoint in zip(request["Targets"], _endpoints(group, request), strict=True):
        if zone := item.get("AvailabilityZone"):
            _check_zone(known[endpoint], zone)
    return {}


@operation("elbv2", "DeregisterTargets", access=GROUP.access(), honours=MEMBERS)
def deregister_targets(call: Call, request: Shape) -> Shape:
    group = GROUP.of(call, request)
    targets.deregister_targets(call.tx, group, _endpoints(group, request))
    return {}


@operation("elbv2", "DescribeTargetHealth", access=any_resource, honours=MEMBERS)
def describe_target_health(call: Call, request: Shape) -> Shape:
    group = GROUP.of(call, request)
    balancer = balancer_of(call.tx, group)
    known = by_endpoint(call.tx, group)
    descriptions = []
    for endpoint in dict.fromkeys(_endpoints(group, request)) or known:
        target = known.get(endpoint)
        verdict = health_of(call.tx, balancer, target) if target else NOT_REGISTERED
        zone = target.zone if target and not target.is_instance else None
        descriptions.append(_description(group, endpoint, zone, verdict))
    return {"TargetHealthDescriptions": descriptions}


def _endpoints(group: TargetGroup, request: Shape) -> list[Endpoint]:
    return [(item["Id"], item.get("Port", group.port)) for item in request.get("Targets", ())]


def _check_zone(target: Target, zone: str) -> None:
    """A target's zone follows from its address, so a request can only agree with it."""
    if target.is_instance:
        fault = "is an instance, so it takes no AvailabilityZone"
    elif zone not in (target.zone, ANY_ZONE):
        fault = f"has the AvailabilityZone '{target.zone}', and not {shown(zone)}"
    else:
        return
    raise AwsError("ValidationError", f"The target {target.target_id} {fault}.")


def _description(
    group: TargetGroup, endpoint: Endpoint, zone: str | None, verdict: Verdict
) -> Shape:
    id, port = endpoint
    return {
        "Target": {"Id": id, "Port": port, "AvailabilityZone": zone},
        "HealthCheckPort": str(group.health_check.port or port),
        "TargetHealth": {
            "State": verdict.state,
            "Reason": verdict.reason,
            "Description": verdict.description,
        },
    }
