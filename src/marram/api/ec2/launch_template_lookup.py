"""Finds the template and the version that a request names, and lays a request over them."""

import base64
import re
from collections.abc import Iterator

from marram.api.ec2.instance_shapes import metadata_shape
from marram.api.ec2.kinds import INSTANCE, LAUNCH_TEMPLATE
from marram.api.ec2.launch_volumes import launch_volume_shape
from marram.api.ec2.parameters import Request, at_most_one, required
from marram.api.operation import Call, Shape
from marram.api.tag_lists import tag_items
from marram.cloud.ec2.instances import ROOT_DEVICE
from marram.cloud.ec2.launch_templates import LaunchTemplate, LaunchTemplateVersion, version_id
from marram.wire.errors import AwsError, shown

NAMING = ["LaunchTemplateId", "LaunchTemplateName"]
_OF_AN_INTERFACE = {"Groups", "AssociatePublicIpAddress", "DeviceIndex", "InterfaceType"}


def find_template(call: Call, name: str) -> LaunchTemplate | None:
    return call.tx.find(LaunchTemplate, name=name, account=call.account, region=call.region)


def template_in(call: Call, request: Request) -> LaunchTemplate:
    at_most_one(request, *NAMING)
    if not (name := request.get("LaunchTemplateName")):
        return LAUNCH_TEMPLATE.get(call, required(request, "LaunchTemplateId"))
    if template := find_template(call, name):
        return template
    raise AwsError(
        "InvalidLaunchTemplateName.NotFoundException",
        f"The launch template {shown(name)} does not exist in {call.region}.",
    )


def users_template_in(call: Call, request: Request) -> LaunchTemplate:
    template = template_in(call, request)
    if template.owner:
        raise AwsError("OperationNotPermitted", f"{template.id} is managed by {template.owner}.")
    return template


def version_number(template: LaunchTemplate, version: str) -> int:
    aliases = {"$Default": template.default_version, "$Latest": template.latest_version}
    if version in aliases:
        return aliases[version]
    if not re.fullmatch("[0-9]{1,18}", version):
        raise AwsError(
            "InvalidParameterValue",
            f"The launch template version {shown(version)} must be a number, $Default or $Latest.",
        )
    return int(version)


def version_of(call: Call, template: LaunchTemplate, version: str | None) -> LaunchTemplateVersion:
    number = version_number(template, version or "$Default")
    if found := call.tx.get(LaunchTemplateVersion, version_id(template.id, number)):
        return found
    raise AwsError(
        "InvalidLaunchTemplateId.VersionNotFound",
        f"The launch template {template.id} has no version {number}.",
    )


def data_of(version: LaunchTemplateVersion) -> Shape:
    if (spec := version.spec) is None:
        return version.data
    tags = tag_items(spec.tags)
    return {
        "ImageId": spec.image_id,
        "InstanceType": spec.instance_type,
        "KeyName": spec.key_name,
        "SecurityGroupIds": list(spec.group_ids),
        "UserData": base64.b64encode(spec.user_data).decode(),
        "MetadataOptions": metadata_shape(spec.metadata),
        "BlockDeviceMappings": [
            {"DeviceName": ROOT_DEVICE, "Ebs": {"VolumeSize": spec.root_volume.size_gib}},
            *map(launch_volume_shape, spec.volumes),
        ],
        "TagSpecifications": [{"ResourceType": INSTANCE.name, "Tags": tags}],
    }


def unfit_for_a_group(data: Shape) -> Iterator[str]:
    """A group places its instances, and gives each a new interface."""
    placement = data.get("Placement", {})
    yield from (f"Placement.{name}" for name in placement if name != "Tenancy" and placement[name])
    first, *others = data.get("NetworkInterfaces") or [{}]
    if others or first.get("DeviceIndex"):
        yield "a second network interface"
    for name, value in first.items():
        asked = not value if name == "DeleteOnTermination" else value
        if asked and name not in _OF_AN_INTERFACE:
            yield f"NetworkInterfaces.{name}"


def laid_over(data: Request, request: Request) -> Request:
    """RunInstances' own members win over a template's. Tags, options and devices add up."""
    result = {**data, **request}
    for member in ("MetadataOptions", "Placement"):
        result[member] = data.get(member, {}) | request.get(member, {})
    tags = "TagSpecifications"
    result[tags] = data.get(tags, []) + request.get(tags, [])
    devices = "BlockDeviceMappings"
    given = {mapping.get("DeviceName") for mapping in request.get(devices, [])}
    kept = [each for each in data.get(devices, []) if each.get("DeviceName") not in given]
    result[devices] = kept + request.get(devices, [])
    if "SecurityGroupIds" in request or "SecurityGroups" in request:
        result |= {name: request.get(name, []) for name in ("SecurityGroupIds", "SecurityGroups")}
    if data.get("NetworkInterfaces") and not request.get("NetworkInterfaces"):
        first, *others = data["NetworkInterfaces"]
        for member in ("SubnetId", "PrivateIpAddress"):
            if member in request:
                first = first | {member: result.pop(member)}
        result["NetworkInterfaces"] = [first, *others]
    return result
