"""Regions, zones and the account's attributes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from marram.api.ec2.filters import filtered, member
from marram.api.ec2.parameters import Request, at_most_one
from marram.api.operation import Call, Shape, any_resource, operation
from marram.cloud.ec2.default_vpc import find_default_vpc
from marram.cloud.ec2.interfaces import MAX_GROUPS
from marram.cloud.ec2.zones import aws_regions, zone_id, zone_names
from marram.cloud.installation import installation_of
from marram.wire.errors import AwsError

if TYPE_CHECKING:
    from types_boto3_ec2 import type_defs as aws

OPT_IN = "opt-in-not-required"
REGION_FILTERS = {
    "region-name": member("RegionName"),
    "endpoint": member("Endpoint"),
    "opt-in-status": member("OptInStatus"),
}
ZONE_FILTERS = {
    "zone-name": member("ZoneName"),
    "zone-id": member("ZoneId"),
    "zone-type": member("ZoneType"),
    "region-name": member("RegionName"),
    "group-name": member("GroupName"),
    "network-border-group": member("NetworkBorderGroup"),
    "state": member("State"),
    "opt-in-status": member("OptInStatus"),
}


@operation(
    "ec2", "DescribeRegions", access=any_resource, honours=["RegionNames", "AllRegions", "Filters"]
)
def describe_regions(call: Call, request: aws.DescribeRegionsRequestTypeDef) -> Shape:
    known = sorted({*aws_regions(), call.region})
    for name in request.get("RegionNames", []):
        if name not in known:
            raise AwsError("InvalidParameterValue", f"Invalid region: '{name}'.")
    endpoint = installation_of(call.tx).api_name
    regions = (
        {"RegionName": name, "Endpoint": endpoint, "OptInStatus": OPT_IN}
        for name in known
        if name in (request.get("RegionNames") or known)
    )
    return {"Regions": filtered(call, request, regions, REGION_FILTERS)}


@operation(
    "ec2",
    "DescribeAvailabilityZones",
    access=any_resource,
    honours=["ZoneNames", "ZoneIds", "AllAvailabilityZones", "Filters"],
)
def describe_zones(call: Call, request: aws.DescribeAvailabilityZonesRequestTypeDef) -> Shape:
    named = {_zone_named(call, name) for name in request.get("ZoneNames", [])}
    named |= {_zone_with_id(call, id) for id in request.get("ZoneIds", [])}
    zones = (
        {
            "ZoneName": zone,
            "ZoneId": zone_id(zone),
            "ZoneType": "availability-zone",
            "RegionName": call.region,
            "GroupName": f"{call.region}-zg-1",
            "NetworkBorderGroup": call.region,
            "State": "available",
            "OptInStatus": OPT_IN,
            "Messages": [],
        }
        for zone in sorted(named or zone_names(call.region))
    )
    return {"AvailabilityZones": filtered(call, request, zones, ZONE_FILTERS)}


@operation("ec2", "DescribeAccountAttributes", access=any_resource, honours=["AttributeNames"])
def describe_account(call: Call, request: aws.DescribeAccountAttributesRequestTypeDef) -> Shape:
    vpc = find_default_vpc(call.tx, call.account, call.region)
    attributes = {
        "supported-platforms": "VPC",
        "default-vpc": vpc.id if vpc else "none",
        "vpc-max-security-groups-per-interface": str(MAX_GROUPS),
    }
    return {
        "AccountAttributes": [
            {"AttributeName": name, "AttributeValues": [{"AttributeValue": value}]}
            for name, value in attributes.items()
            if name in (request.get("AttributeNames") or attributes)
        ]
    }


def requested_zone(call: Call, request: Request) -> str | None:
    """The zone that a request, or its placement, gives by name or by id."""
    at_most_one(request, "AvailabilityZone", "AvailabilityZoneId")
    if id := request.get("AvailabilityZoneId"):
        return _zone_with_id(call, id)
    name = request.get("AvailabilityZone")
    return _zone_named(call, name) if name else None


def _zone_named(call: Call, name: str) -> str:
    return _one_of(name, {zone: zone for zone in zone_names(call.region)})


def _zone_with_id(call: Call, id: str) -> str:
    return _one_of(id, {zone_id(zone): zone for zone in zone_names(call.region)})


def _one_of(given: str, zones: dict[str, str]) -> str:
    if given not in zones:
        raise AwsError(
            "InvalidParameterValue",
            f"Invalid availability zone: '{given}'. This region has {', '.join(zones)}.",
        )
    return zones[given]
