"""Makes and deletes a user's own groups, such as self-managed nodes are in."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from marram.api.autoscaling.groups import checked_sizes
from marram.api.autoscaling.lookup import (
    NAME,
    access_to,
    all_groups,
    find_group,
    group_named,
    invalid,
    on_group,
)
from marram.api.autoscaling.tags import create_or_update_tags
from marram.api.autoscaling.target_groups import ARNS, attach
from marram.api.ec2.kinds import SUBNET
from marram.api.ec2.launch_template_lookup import unfit_for_a_group, users_template_in, version_of
from marram.api.ec2.run_instances import access_to_launch, launch_spec
from marram.api.operation import Access, Call, Shape, operation
from marram.api.tag_lists import tag_map
from marram.cloud.autoscaling.records import AutoScalingGroup, TemplateCopy
from marram.cloud.autoscaling.scaling import instances_of
from marram.cloud.ec2.drivers import driver_for
from marram.cloud.ec2.instances import LaunchSpec
from marram.cloud.ec2.key_pairs import key_pair_named
from marram.cloud.gpus import offered_type
from marram.wire.errors import AwsError, shown

MAX_GROUPS = 500
MAX_SUBNETS = 16


def _to_create(call: Call, request: Shape) -> Iterator[Access]:
    """The group launches in its own name, so it asks whether the caller could have."""
    tags = tag_map(request.get("Tags", []))
    yield from on_group(call, request, tags)
    if tags:
        tagged = access_to(call, request[NAME], tags)
        yield Access(tagged.resource, tagged.context, "autoscaling:CreateOrUpdateTags")
    with _as_invalid():
        for launch in _launches(request):
            for each in access_to_launch(call, launch):
                yield Access(each.resource, each.context, each.action or "ec2:RunInstances")


@operation(
    "autoscaling",
    "CreateAutoScalingGroup",
    access=_to_create,
    honours=[
        NAME,
        "LaunchTemplate",
        "MinSize",
        "MaxSize",
        "DesiredCapacity",
        "VPCZoneIdentifier",
        "Tags",
        ARNS,
    ],
    defaults={"HealthCheckType": "EC2"},
)
def create_group(call: Call, request: Shape) -> Shape:
    name = request[NAME]
    if find_group(call, name):
        raise AwsError("AlreadyExists", f"There is already a group named {shown(name)}.")
    if len(all_groups(call)) >= MAX_GROUPS:
        raise AwsError("LimitExceeded", f"A region may have {MAX_GROUPS} Auto Scaling groups.")
    launches, named = _launches(request), request["LaunchTemplate"]
    with _as_invalid():
        template = users_template_in(call, named)
        version = version_of(call, template, named["Version"])
        subnets = [SUBNET.use(call, each["SubnetId"]) for each in launches]
        spec = launch_spec(call, launches[0])
    if forbidden := ", ".join(unfit_for_a_group(version.data)):
        raise invalid(f"The launch template sets {forbidden}, which that of a group may not.")
    if len({subnet.vpc_id for subnet in subnets}) > 1:
        raise invalid("The subnets of VPCZoneIdentifier must be in one VPC.")
    tags = [
        {"PropagateAtLaunch": True, **tag, "ResourceId": name} for tag in request.get("Tags", [])
    ]
    _check_launchable(call, spec, tags)
    minimum: int = request["MinSize"]
    desired = request.get("DesiredCapacity", minimum)
    call.tx.put(
        AutoScalingGroup(
            id=str(uuid.uuid4()),
            account=call.account,
            region=call.region,
            name=name,
            sizes=checked_sizes(name, minimum, desired, request["MaxSize"]),
            subnet_ids=tuple(subnet.id for subnet in subnets),
            template_id=template.id,
            template_version=version.number,
            instance_types=(spec.instance_type,),
            profile_id=spec.instance_profile_id,
            copy=TemplateCopy(name=template.name, spec=spec),
        )
    )
    create_or_update_tags(call, {"Tags": tags})
    return attach(call, {NAME: name, ARNS: request.get(ARNS, [])})


@operation("autoscaling", "DeleteAutoScalingGroup", access=on_group, honours=[NAME, "ForceDelete"])
def delete_group(call: Call, request: Shape) -> Shape:
    group = group_named(call, request[NAME])
    if group.owner:
        raise AwsError(
            "UnsupportedOperation",
            f"DeleteAutoScalingGroup cannot delete {group.name}, which goes with its node group.",
        )
    if instances_of(call.tx, group) and not request.get("ForceDelete"):
        message = f"The group {group.name} has instances. Scale it to zero, or set ForceDelete."
        raise AwsError("ResourceInUse", message)
    call.tx.update(group, deleting=True)
    return {}


def _launches(request: Shape) -> list[Shape]:
    """For each of its subnets, the RunInstances that the group stands for."""
    named = request.get("LaunchTemplate", {})
    if not named.get("Version", "").isdigit():
        raise invalid(
            "The group needs a LaunchTemplate with the number of a Version. In Marram it keeps a "
            "copy of that, and cannot follow $Latest or $Default."
        )
    ids = dict.fromkeys(request.get("VPCZoneIdentifier", "").replace(",", " ").split())
    if not 1 <= len(ids) <= MAX_SUBNETS:
        raise invalid(f"VPCZoneIdentifier must name 1 to {MAX_SUBNETS} subnets, not {len(ids)}.")
    return [{"LaunchTemplate": named, "SubnetId": id} for id in ids]


def _check_launchable(call: Call, spec: LaunchSpec, tags: list[Shape]) -> None:
    """The group cannot be given another template, so it would fail for as long as it lasted."""
    propagated = tag_map(tag for tag in tags if tag["PropagateAtLaunch"])
    with _as_invalid():
        driver_for(call.tx, call.account, spec.tags | propagated)
        offered_type(call.tx, spec.instance_type)
        if spec.key_name:
            key_pair_named(call.tx, call.account, call.region, spec.key_name)


@contextmanager
def _as_invalid() -> Iterator[None]:
    try:
        yield
    except AwsError as error:
        raise invalid(error.message) from None
