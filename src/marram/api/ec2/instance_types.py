"""Instance types. Every one is offered in every zone."""

from __future__ import annotations

from typing import TYPE_CHECKING

from marram.api.ec2.filters import Filters, always, filtered, member
from marram.api.operation import Call, Shape, any_resource, operation
from marram.cloud.ec2.instance_types import INSTANCE_TYPES, InstanceType
from marram.cloud.ec2.zones import zone_id, zone_names
from marram.images.releases import ARCHITECTURE
from marram.wire.errors import AwsError

if TYPE_CHECKING:
    from types_boto3_ec2 import type_defs as aws

FILTERS: Filters[InstanceType] = {
    "instance-type": "name",
    "vcpu-info.default-vcpus": "cpus",
    "vcpu-info.default-cores": "cores",
    "vcpu-info.default-threads-per-core": "threads_per_core",
    "memory-info.size-in-mib": "memory_mib",
    "burstable-performance-supported": "burstable",
    "bare-metal": always(False),
    "processor-info.supported-architecture": always(ARCHITECTURE),
}
OFFERING_FILTERS = {"instance-type": member("InstanceType"), "location": member("Location")}


@operation(
    "ec2",
    "DescribeInstanceTypes",
    access=any_resource,
    honours=["InstanceTypes", "Filters", "IncludeUnsupportedInRegion"],
    page_key="InstanceType",
)
def describe_types(call: Call, request: aws.DescribeInstanceTypesRequestTypeDef) -> Shape:
    names = dict.fromkeys(request.get("InstanceTypes") or INSTANCE_TYPES)
    if unknown := [name for name in names if name not in INSTANCE_TYPES]:
        raise AwsError(
            "InvalidInstanceType", f"These instance types are not offered: {', '.join(unknown)}."
        )
    types = filtered(call, request, (INSTANCE_TYPES[name] for name in names), FILTERS)
    return {"InstanceTypes": [_shape(type) for type in types]}


@operation(
    "ec2",
    "DescribeInstanceTypeOfferings",
    access=any_resource,
    honours=["LocationType", "Filters"],
    page_key=lambda offering: f"{offering['InstanceType']} {offering['Location']}",
)
def describe_offerings(
    call: Call, request: aws.DescribeInstanceTypeOfferingsRequestTypeDef
) -> Shape:
    location_type = request.get("LocationType", "region")
    locations = {
        "region": [call.region],
        "availability-zone": zone_names(call.region),
        "availability-zone-id": [zone_id(zone) for zone in zone_names(call.region)],
    }
    offerings = (
        {"InstanceType": name, "LocationType": location_type, "Location": location}
        for name in INSTANCE_TYPES
        for location in locations.get(location_type, [])
    )
    return {"InstanceTypeOfferings": filtered(call, request, offerings, OFFERING_FILTERS)}


def _shape(type: InstanceType) -> Shape:
    return {
        "InstanceType": type.name,
        "VCpuInfo": {
            "DefaultVCpus": type.cpus,
            "DefaultCores": type.cores,
            "DefaultThreadsPerCore": type.threads_per_core,
        },
        "MemoryInfo": {"SizeInMiB": type.memory_mib},
        "ProcessorInfo": {"SupportedArchitectures": [ARCHITECTURE]},
        "NetworkInfo": {"MaximumNetworkInterfaces": 1, "Ipv6Supported": False},
        "BurstablePerformanceSupported": type.burstable,
        "BareMetal": False,
        "InstanceStorageSupported": False,
        "HibernationSupported": False,
        "SupportedUsageClasses": ["on-demand"],
    }
