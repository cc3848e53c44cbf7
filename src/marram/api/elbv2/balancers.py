"""Load balancers."""

from collections.abc import Iterable

from marram.api.elbv2.lookup import (
    BALANCER,
    Context,
    condition_keys,
    creation,
    from_ec2,
    future_arn,
)
from marram.api.elbv2.parameters import one_of, refuse_value
from marram.api.elbv2.tagging import tagged
from marram.api.operation import Access, Call, Shape, any_resource, operation
from marram.cloud.ec2.records import ElasticIp, Subnet
from marram.cloud.elb import balancers
from marram.cloud.elb.balancers import Placement
from marram.cloud.elb.health import balancer_state
from marram.cloud.elb.records import Attachment, LoadBalancer
from marram.wire.errors import AwsError

HOSTED_ZONE_ID = "Z00000000MARRAMELB"
SUBNET_MEMBERS = [
    "Subnets",
    "SubnetMappings.SubnetId",
    "SubnetMappings.AllocationId",
    "SubnetMappings.PrivateIPv4Address",
    "IpAddressType",
]
NO_IPV6 = {"EnablePrefixForIpv6SourceNat": "off"}
PRIVATE_LINK = "EnforceSecurityGroupInboundRulesOnPrivateLinkTraffic"


def _conditions(request: Shape) -> Context:
    mapped = [mapping.get("SubnetId") for mapping in request.get("SubnetMappings", ())]
    return condition_keys(
        Subnet=[*request.get("Subnets", ()), *mapped],
        SecurityGroup=request.get("SecurityGroups", ()),
    )


def _creation(call: Call, request: Shape) -> Iterable[Access]:
    prefix = "net" if request.get("Type") == "network" else "app"
    arn = future_arn(call, f"loadbalancer/{prefix}/{request['Name']}")
    scheme = condition_keys(Scheme=[request.get("Scheme", "internet-facing")])
    on = Access(arn, {**_conditions(request), **scheme})
    return creation("CreateLoadBalancer", request, on, arn)


@operation(
    "elbv2",
    "CreateLoadBalancer",
    access=_creation,
    honours=["Name", "Type", "Scheme", "SecurityGroups", "Tags", *SUBNET_MEMBERS],
    defaults=NO_IPV6,
)
def create_load_balancer(call: Call, request: Shape) -> Shape:
    refuse_value(request, "Type", ("application", "network"))
    type, scheme = request.get("Type", "application"), request.get("Scheme", "internet-facing")
    placements = _placements(call, request)
    group_ids = request.get("SecurityGroups", ())
    tags = tagged({}, request)
    for twin in BALANCER.all(call, name=request["Name"], type=type, scheme=scheme):
        if (
            _is_placed(twin, placements)
            and set(twin.group_ids)
            == {*balancers.groups_for(call.tx, type, twin.vpc_id, group_ids)}
            and tags.items() <= twin.tags.items()
        ):
            return {"LoadBalancers": [_shape(call, twin)]}
    balancer = balancers.new_balancer(
        call.tx, request["Name"], type, scheme, placements, group_ids, tags=tags
    )
    return {"LoadBalancers": [_shape(call, balancer)]}


@operation(
    "elbv2",
    "DescribeLoadBalancers",
    access=any_resource,
    honours=["LoadBalancerArns", "Names"],
    page_key="LoadBalancerName",
)
def describe_load_balancers(call: Call, request: Shape) -> Shape:
    match one_of(request, "LoadBalancerArns", "Names"):
        case "LoadBalancerArns":
            found = BALANCER.require_all(call, request["LoadBalancerArns"])
        case "Names":
            found = BALANCER.named(call, request["Names"])
        case _:
            found = BALANCER.all(call)
    return {"LoadBalancers": [_shape(call, balancer) for balancer in found]}


@operation("elbv2", "DeleteLoadBalancer", access=BALANCER.access(), honours=["LoadBalancerArn"])
def delete_load_balancer(call: Call, request: Shape) -> Shape:
    if balancer := BALANCER.find(call, request["LoadBalancerArn"]):
        if balancer.attributes.deletion_protection:
            raise AwsError(
                "OperationNotPermitted",
                f"Load balancer '{balancer.arn}' cannot be deleted "
                "because deletion protection is enabled.",
            )
        balancers.delete_balancer(call.tx, balancer)
    return {}


@operation(
    "elbv2",
    "SetSubnets",
    access=BALANCER.access(_conditions),
    honours=["LoadBalancerArn", *SUBNET_MEMBERS],
    defaults=NO_IPV6,
)
def set_subnets(call: Call, request: Shape) -> Shape:
    balancer = BALANCER.of(call, request)
    balancer = balancers.set_subnets(call.tx, balancer, _placements(call, request))
    return {"AvailabilityZones": list(map(_zone, balancer.attachments)), "IpAddressType": "ipv4"}


@operation(
    "elbv2",
    "SetSecurityGroups",
    access=BALANCER.access(_conditions),
    honours=["LoadBalancerArn", "SecurityGroups"],
    recorded=[PRIVATE_LINK],
)
def set_security_groups(call: Call, request: Shape) -> Shape:
    balancer = balancers.set_groups(call.tx, BALANCER.of(call, request), request["SecurityGroups"])
    if PRIVATE_LINK in request:
        balancer = call.tx.update(balancer, private_link_rules=request[PRIVATE_LINK])
    return {"SecurityGroupIds": balancer.group_ids, PRIVATE_LINK: balancer.private_link_rules}


@operation(
    "elbv2",
    "SetIpAddressType",
    access=BALANCER.access(),
    honours=["LoadBalancerArn", "IpAddressType"],
)
def set_ip_address_type(call: Call, request: Shape) -> Shape:
    BALANCER.of(call, request)
    refuse_value(request, "IpAddressType", ("ipv4",))
    return {"IpAddressType": "ipv4"}


@operation(
    "elbv2",
    "ModifyCapacityReservation",
    access=BALANCER.access(),
    honours=["LoadBalancerArn"],
    recorded=["MinimumLoadBalancerCapacity", "ResetCapacityReservation"],
)
def modify_capacity_reservation(call: Call, request: Shape) -> Shape:
    one_of(request, "MinimumLoadBalancerCapacity", "ResetCapacityReservation", required=True)
    units = request.get("MinimumLoadBalancerCapacity", {}).get("CapacityUnits", 0)
    if units < 0:
        raise AwsError("ValidationError", f"CapacityUnits is {units}, and cannot be negative.")
    balancer = call.tx.update(BALANCER.of(call, request), capacity_units=units or None)
    return _reservation(call, balancer)


@operation("elbv2", "DescribeCapacityReservation", access=any_resource, honours=["LoadBalancerArn"])
def describe_capacity_reservation(call: Call, request: Shape) -> Shape:
    return _reservation(call, BALANCER.of(call, request))


def _placements(call: Call, request: Shape) -> list[Placement]:
    refuse_value(request, "IpAddressType", ("ipv4",))
    one_of(request, "Subnets", "SubnetMappings", required=True)
    plain = [{"SubnetId": id} for id in dict.fromkeys(request.get("Subnets", ()))]
    return [_placement(call, mapping) for mapping in request.get("SubnetMappings") or plain]


def _placement(call: Call, mapping: Shape) -> Placement:
    allocation_id = mapping.get("AllocationId")
    return Placement(
        from_ec2(call, Subnet, mapping.get("SubnetId", ""), "SubnetNotFound"),
        from_ec2(call, ElasticIp, allocation_id, "AllocationIdNotFound") if allocation_id else None,
        mapping.get("PrivateIPv4Address") or None,
    )


def _is_placed(balancer: LoadBalancer, placements: list[Placement]) -> bool:
    return len(placements) == len(balancer.attachments) and all(
        any(placement.is_met_by(attachment) for placement in placements)
        for attachment in balancer.attachments
    )


def _shape(call: Call, balancer: LoadBalancer) -> Shape:
    code, reason = balancer_state(call.tx, balancer)
    return {
        "LoadBalancerArn": balancer.arn,
        "LoadBalancerName": balancer.name,
        "DNSName": balancer.dns_name,
        "CanonicalHostedZoneId": HOSTED_ZONE_ID,
        "CreatedTime": balancer.created,
        "Type": balancer.type,
        "Scheme": balancer.scheme,
        "VpcId": balancer.vpc_id,
        "State": {"Code": code, "Reason": reason},
        "AvailabilityZones": list(map(_zone, balancer.attachments)),
        "SecurityGroups": balancer.group_ids or None,
        "IpAddressType": "ipv4",
        PRIVATE_LINK: balancer.private_link_rules,
        **(NO_IPV6 if balancer.type == "network" else {}),
    }


def _zone(attachment: Attachment) -> Shape:
    """As on AWS, it shows only the addresses that were asked for."""
    addresses = []
    if attachment.allocation_id:
        addresses = [
            {"AllocationId": attachment.allocation_id, "IpAddress": attachment.public_address}
        ]
    elif attachment.chose_address:
        addresses = [{"PrivateIPv4Address": attachment.address}]
    return {
        "ZoneName": attachment.zone,
        "SubnetId": attachment.subnet_id,
        "LoadBalancerAddresses": addresses,
    }


def _reservation(call: Call, balancer: LoadBalancer) -> Shape:
    if balancer.capacity_units is None:
        return {"CapacityReservationState": []}
    active = balancer_state(call.tx, balancer)[0] == "active"
    return {
        "MinimumLoadBalancerCapacity": {"CapacityUnits": balancer.capacity_units},
        "CapacityReservationState": [
            {
                "AvailabilityZone": attachment.zone,
                "State": {"Code": "provisioned" if active else "pending"},
                "EffectiveCapacityUnits": balancer.capacity_units / len(balancer.attachments),
            }
            for attachment in balancer.attachments
        ],
    }
