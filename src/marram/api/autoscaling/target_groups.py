"""Target groups in which a group keeps its instances registered."""

from collections.abc import Iterator

from marram.api.autoscaling.lookup import NAME, access_to, group_named, invalid
from marram.api.elbv2.lookup import GROUP
from marram.api.operation import Access, Call, Shape, operation
from marram.cloud.autoscaling.scaling import instances_of
from marram.cloud.ec2.records import Subnet
from marram.cloud.elb.records import TargetGroup
from marram.cloud.elb.targets import deregister_targets
from marram.wire.errors import AwsError, shown

ARNS = "TargetGroupARNs"
MAX_TARGET_GROUPS = 50


def _with_target_groups(call: Call, request: Shape) -> Iterator[Access]:
    access = access_to(call, request[NAME])
    yield Access(access.resource, {**access.context, f"autoscaling:{ARNS}": request[ARNS]})


@operation(
    "autoscaling",
    "AttachLoadBalancerTargetGroups",
    access=_with_target_groups,
    honours=[NAME, ARNS],
)
def attach(call: Call, request: Shape) -> Shape:
    group = group_named(call, request[NAME])
    vpc_id = call.tx.require(Subnet, group.subnet_ids[0]).vpc_id
    ids = [id for id in group.target_group_ids if call.tx.get(TargetGroup, id)]
    for arn in request[ARNS]:
        target_group = _find(call, arn)
        if target_group is None:
            raise invalid(f"The target group {shown(arn)} does not exist.")
        if (target_group.target_type, target_group.vpc_id) != ("instance", vpc_id):
            raise invalid(
                f"The target group {target_group.name} must have instances of {vpc_id} as its "
                f"targets, but has the type {target_group.target_type} in {target_group.vpc_id}."
            )
        ids.append(target_group.id)
    if (count := len(set(ids))) > MAX_TARGET_GROUPS:
        raise invalid(f"That makes {count} target groups, and the limit is {MAX_TARGET_GROUPS}.")
    call.tx.update(group, target_group_ids=tuple(dict.fromkeys(ids)))
    return {}


@operation(
    "autoscaling",
    "DetachLoadBalancerTargetGroups",
    access=_with_target_groups,
    honours=[NAME, ARNS],
)
def detach(call: Call, request: Shape) -> Shape:
    group = group_named(call, request[NAME])
    for arn in request[ARNS]:
        target_group = _find(call, arn)
        if target_group is None or target_group.id not in group.target_group_ids:
            raise invalid(f"The target group {shown(arn)} is not attached to {group.name}.")
        endpoints = [(each.id, target_group.port) for each in instances_of(call.tx, group)]
        deregister_targets(call.tx, target_group, endpoints)
        kept = tuple(id for id in group.target_group_ids if id != target_group.id)
        group = call.tx.update(group, target_group_ids=kept)
    return {}


def _find(call: Call, arn: str) -> TargetGroup | None:
    try:
        return GROUP.find(call, arn)
    except AwsError:
        return None
