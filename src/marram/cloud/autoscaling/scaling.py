"""Brings the instances of an Auto Scaling group to its desired size."""

from collections import Counter

import msgspec

from marram.cloud.autoscaling.records import AutoScalingGroup, LaunchFailure
from marram.cloud.ec2.instances import LaunchSpec, instance_state, launch, terminate
from marram.cloud.ec2.launch_templates import ID_TAG, VERSION_TAG, LaunchTemplateVersion
from marram.cloud.ec2.records import Instance, Subnet
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

LAUNCHES_AT_ONCE = 20


def instances_of(tx: Transaction, group: AutoScalingGroup) -> list[Instance]:
    """Oldest first, with those that are still shutting down."""
    return [each for each in tx.all(Instance, group_key=group.key) if not each.terminated]


def is_outdated(instance: Instance, group: AutoScalingGroup) -> bool:
    return int(instance.tags[VERSION_TAG]) < group.oldest_version


def current_spec(tx: Transaction, group: AutoScalingGroup) -> LaunchSpec:
    spec = tx.require(LaunchTemplateVersion, group.template_version_id).spec
    assert spec, "A group launches from a template of its own."
    return spec


def scale(tx: Transaction, group: AutoScalingGroup) -> LaunchFailure | None:
    """Take one bounded step toward the desired size, and return what stands in the way."""
    wanted = 0 if group.deleting else group.sizes.desired
    instances = instances_of(tx, group)
    # Those that run already are kept before those that do not, and the old before the young.
    wanted_on = sorted(
        (each for each in instances if each.desired == "running"),
        key=lambda each: instance_state(tx, each) != "running",
    )
    # Whoever knows when a successor is of use terminates an outdated instance.
    outdated = [each for each in wanted_on if is_outdated(each, group)][:wanted]
    wanted = min(wanted, wanted + group.surge - len(outdated))
    kept = [each for each in wanted_on if not is_outdated(each, group)][:wanted]
    kept_ids = {each.id for each in (*kept, *outdated)}
    for instance in instances:
        if instance.id not in kept_ids and instance.desired != "terminated":
            terminate(tx, instance)

    failure = tx.get(LaunchFailure, group.id)
    for _ in range(min(wanted - len(kept), LAUNCHES_AT_ONCE)):
        launched = _launch_one(tx, group, kept)
        if isinstance(launched, AwsError):
            failure = failure or LaunchFailure(id=group.id, owner=group.key, code="", message="")
            return tx.update(failure, code=launched.code, message=launched.message)
        kept.append(launched)
    if failure:
        tx.delete(failure)
    return None


def _launch_one(
    tx: Transaction, group: AutoScalingGroup, present: list[Instance]
) -> Instance | AwsError:
    """Try the emptiest zone first. If nothing can be launched, return the first refusal."""
    per_zone = Counter(instance.zone for instance in present)
    subnets = [tx.require(Subnet, id) for id in group.subnet_ids]
    subnets.sort(key=lambda subnet: per_zone[subnet.zone])
    refusals = []
    for instance_type in group.instance_types:
        spec = _spec(tx, group, instance_type)
        for subnet in subnets:
            try:
                return launch(tx, subnet, spec, group_key=group.key)
            except AwsError as refusal:
                refusals.append(refusal)
    return refusals[0]


def _spec(tx: Transaction, group: AutoScalingGroup, instance_type: str) -> LaunchSpec:
    spec = current_spec(tx, group)
    tags = {
        **spec.tags,
        **group.tags,
        "aws:autoscaling:groupName": group.name,
        ID_TAG: group.template_id,
        VERSION_TAG: str(group.template_version),
    }
    return msgspec.structs.replace(spec, instance_type=instance_type, tags=tags)
