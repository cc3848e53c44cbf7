"""Brings the instances of an Auto Scaling group to its desired size and its newest template."""

from collections import Counter
from collections.abc import Collection

import msgspec

from marram.cloud.autoscaling.activities import begin_activity, end_activity, observe_activities
from marram.cloud.autoscaling.departures import departures_of, recall, retire
from marram.cloud.autoscaling.records import AutoScalingGroup, LaunchFailure, Sizes
from marram.cloud.ec2.instances import LaunchSpec, instance_state, launch, terminate
from marram.cloud.ec2.launch_templates import ID_TAG, VERSION_TAG, LaunchTemplateVersion
from marram.cloud.ec2.records import Instance, Subnet
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

LAUNCHES_AT_ONCE = 20
RETIREMENTS_AT_ONCE = 100


def instances_of(tx: Transaction, group: AutoScalingGroup) -> list[Instance]:
    """Oldest first, with those that are still shutting down."""
    return [each for each in tx.all(Instance, group_key=group.key) if not each.terminated]


def staying(tx: Transaction, group: AutoScalingGroup) -> list[Instance]:
    """Those that count toward its size."""
    leaving = {each.id for each in departures_of(tx, group)}
    return [each for each in instances_of(tx, group) if each.id not in leaving]


def is_outdated(instance: Instance, group: AutoScalingGroup) -> bool:
    return int(instance.tags[VERSION_TAG]) < group.oldest_version


def current_spec(tx: Transaction, group: AutoScalingGroup) -> LaunchSpec:
    if group.copy:
        return group.copy.spec
    spec = tx.require(LaunchTemplateVersion, group.template_version_id).spec
    assert spec, "A group launches from a template of its own."
    return spec


def resize(tx: Transaction, group: AutoScalingGroup, sizes: Sizes) -> None:
    tx.update(group, sizes=sizes, resized=now())


def scale(
    tx: Transaction, group: AutoScalingGroup, ready: Collection[str] = ()
) -> LaunchFailure | None:
    """Take one bounded step, and return what stands in the way of a launch.

    The `ready` instances are those at work. Whoever drains one terminates it.
    """
    observe_activities(tx, group)
    if group.deleting:
        _empty(tx, group)
    else:
        _retire_lost(tx, group)
        _recall_needed(tx, group)
        if group.allows("Terminate"):
            _shrink(tx, group, ready)
            _roll(tx, group, ready)
    for departure in departures_of(tx, group):
        instance = tx.get(Instance, departure.id)
        if instance is None or instance.terminated:
            tx.delete(departure)
        elif instance.id not in ready:
            terminate(tx, instance)
    return _grow(tx, group)


def _empty(tx: Transaction, group: AutoScalingGroup) -> None:
    told = {each.id for each in departures_of(tx, group) if each.reason == "deletion"}
    untold = [each for each in instances_of(tx, group) if each.id not in told]
    for instance in untold[:RETIREMENTS_AT_ONCE]:
        retire(tx, group, instance, "deletion", "Its group is being deleted.")


def _retire_lost(tx: Transaction, group: AutoScalingGroup) -> None:
    heals = group.allows("HealthCheck", "ReplaceUnhealthy", "Terminate")
    for instance in staying(tx, group):
        if instance.desired == "terminated" or (instance.desired == "stopped" and heals):
            retire(tx, group, instance, "unhealthy", f"It was {instance.desired} through EC2.")


def _recall_needed(tx: Transaction, group: AutoScalingGroup) -> None:
    for departure in departures_of(tx, group):
        instance = tx.get(Instance, departure.id)
        if instance is None or instance.desired != "running":
            continue
        if (departure.reason == "outdated" and not is_outdated(instance, group)) or (
            departure.reason == "surplus" and len(staying(tx, group)) < group.sizes.desired
        ):
            recall(tx, departure)


def _generations(tx: Transaction, group: AutoScalingGroup) -> tuple[list[Instance], list[Instance]]:
    """The staying instances that are outdated, and those that are not."""
    instances = staying(tx, group)
    outdated = [each for each in instances if is_outdated(each, group)]
    return outdated, [each for each in instances if not is_outdated(each, group)]


def _ceiling(group: AutoScalingGroup, outdated: list[Instance]) -> int:
    return group.sizes.desired + (group.surge if outdated and group.launches_first else 0)


def _shrink(tx: Transaction, group: AutoScalingGroup, ready: Collection[str]) -> None:
    desired = group.sizes.desired
    for _ in range(RETIREMENTS_AT_ONCE):
        outdated, current = _generations(tx, group)
        limits = (outdated, desired), (current, desired)
        for pool, limit in (*limits, (outdated + current, _ceiling(group, outdated))):
            if len(pool) > limit:
                instance = _first_to_go(tx, group, pool, ready)
                retire(tx, group, instance, "surplus", f"The desired capacity is {desired}.")
                break
        else:
            return


def _roll(tx: Transaction, group: AutoScalingGroup, ready: Collection[str]) -> None:
    """Outdated instances go in rounds, as many as leave enough others at work."""
    if any(each.reason == "outdated" for each in departures_of(tx, group)):
        return
    outdated, current = _generations(tx, group)
    needed = group.sizes.desired - (0 if group.launches_first else group.surge)
    spare = len(outdated) + sum(each.id in ready for each in current) - needed
    cause = f"The group launches from version {group.template_version} of its template."
    for _ in range(min(spare, group.surge, len(outdated))):
        instance = _first_to_go(tx, group, outdated, ready)
        retire(tx, group, instance, "outdated", cause)
        outdated.remove(instance)


def _first_to_go(
    tx: Transaction, group: AutoScalingGroup, pool: list[Instance], ready: Collection[str]
) -> Instance:
    """The least useful, and of those the youngest. Pods with volumes need a node in their zone."""
    outdated, current = _generations(tx, group)
    per_zone = Counter(each.zone for each in (*outdated, *current))
    succeeded = {each.zone for each in current if each.id in ready}
    return min(
        reversed(pool),
        key=lambda each: (
            each.id in ready,
            instance_state(tx, each) == "running",
            not is_outdated(each, group),
            each.zone not in succeeded,
            -per_zone[each.zone],
        ),
    )


def _shortfall(tx: Transaction, group: AutoScalingGroup) -> int:
    """A dead instance is replaced at once, but one that the group chose to end keeps its place."""
    if group.deleting or not group.allows("Launch"):
        return 0
    outdated, current = _generations(tx, group)
    going = sum(each.reason in ("surplus", "outdated") for each in departures_of(tx, group))
    room = _ceiling(group, outdated) - len(outdated) - len(current) - going
    return min(room, group.sizes.desired - len(current))


def _grow(tx: Transaction, group: AutoScalingGroup) -> LaunchFailure | None:
    cause = f"The group is short of its desired capacity of {group.sizes.desired}."
    for _ in range(min(_shortfall(tx, group), LAUNCHES_AT_ONCE)):
        launched = _launch_one(tx, group)
        if isinstance(launched, AwsError):
            return _note_refusal(tx, group, launched, cause)
        begin_activity(tx, group, "launch", launched.id, cause)
    if failure := tx.get(LaunchFailure, group.id):
        tx.delete(failure)
    return None


def _note_refusal(
    tx: Transaction, group: AutoScalingGroup, refusal: AwsError, cause: str
) -> LaunchFailure:
    """Cluster Autoscaler heeds only a failed activity that is newer than its last request."""
    known = tx.get(LaunchFailure, group.id)
    if known and known.code == refusal.code and known.created >= (group.resized or group.created):
        return tx.update(known, message=refusal.message)
    end_activity(tx, begin_activity(tx, group, "launch", None, cause), "Failed", str(refusal))
    return tx.put(
        LaunchFailure(id=group.id, owner=group.key, code=refusal.code, message=refusal.message)
    )


def _launch_one(tx: Transaction, group: AutoScalingGroup) -> Instance | AwsError:
    """Try the emptiest zone first, and among equals that of an instance which is being replaced.

    If nothing can be launched, return the first refusal.
    """
    lasting = Counter(each.zone for each in _generations(tx, group)[1])
    present = Counter(each.zone for each in instances_of(tx, group))
    subnets = [tx.require(Subnet, id) for id in group.subnet_ids]
    subnets.sort(key=lambda subnet: (lasting[subnet.zone], -present[subnet.zone]))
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
        **{key: value for key, value in group.tags.items() if key not in group.unpropagated},
        "aws:autoscaling:groupName": group.name,
        ID_TAG: group.template_id,
        VERSION_TAG: str(group.template_version),
    }
    return msgspec.structs.replace(spec, instance_type=instance_type, tags=tags)
