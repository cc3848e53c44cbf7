"""The resources and condition keys that IAM sees for EC2's operations."""

from collections.abc import Iterator

from marram.api.ec2.kinds import VOLUME, VPC, Kind, arn, arn_of, distinct
from marram.api.ec2.parameters import Request
from marram.api.ec2.tagging import specified_tags
from marram.api.operation import Access, AccessRule, Call
from marram.cloud.ec2.records import Instance, MetadataOptions
from marram.cloud.ec2.volume_records import Snapshot, Volume
from marram.cloud.iam.policy.variables import Context as Context
from marram.cloud.record import Record
from marram.cloud.tags import resource_tag_conditions, tag_conditions


def on(kind: Kind[Record], member: str) -> AccessRule:
    """The resource, or each of the resources, whose id is in this member."""

    def rule(call: Call, request: Request) -> Iterator[Access]:
        ids = request.get(member) or "*"
        for id in [ids] if isinstance(ids, str) else distinct(ids):
            yield access_by_id(call, kind, id)

    return rule


def on_existing(kind: Kind[Record], member: str) -> AccessRule:
    """Says that a resource is gone even to a caller whose right to it lay in its tags.

    The EBS CSI driver repeats a deletion until it is told so.
    """
    return lambda call, request: [access_to(kind.use(call, request[member]))]


def creating(kind: Kind[Record]) -> AccessRule:
    """For the operation that is named for its kind, as CreateRouteTable is for `route-table`."""
    action = "Create" + kind.name.title().replace("-", "")
    return lambda call, request: access_to_create(call, request, kind, action)


def all_of(*rules: AccessRule) -> AccessRule:
    return lambda call, request: (access for rule in rules for access in rule(call, request))


def access_by_id(call: Call, kind: Kind[Record], id: str) -> Access:
    """An id that names nothing is judged by its ARN alone, and the handler then refuses it."""
    if record := kind.find(call, id):
        return access_to(record)
    return Access(arn(call.region, call.account, kind.name, id), {"ec2:Region": [call.region]})


def access_to(record: Record) -> Access:
    context = resource_tag_conditions("ec2", record.tags) | {"ec2:Region": [record.region]}
    if vpc_id := getattr(record, "vpc_id", None):
        context["ec2:Vpc"] = [arn(record.region, record.account, VPC.name, vpc_id)]
    if isinstance(record, Instance):
        context |= instance_conditions(record.instance_type, record.metadata)
    elif isinstance(record, Volume):
        settings = record.settings
        context |= volume_conditions(
            record.zone, settings.size_gib, settings.type, record.encrypted
        )
    elif isinstance(record, Snapshot):
        parent = arn(record.region, record.account, VOLUME.name, record.volume_id)
        context["ec2:ParentVolume"] = [parent]
    return Access(arn_of(record), context)


def volume_conditions(zone: str, size_gib: int, type: str, encrypted: bool) -> dict[str, list[str]]:
    return {
        "ec2:AvailabilityZone": [zone],
        "ec2:VolumeSize": [str(size_gib)],
        "ec2:VolumeType": [type],
        "ec2:Encrypted": [str(encrypted).lower()],
    }


def instance_conditions(instance_type: str, metadata: MetadataOptions) -> dict[str, list[str]]:
    return {
        "ec2:InstanceType": [instance_type],
        "ec2:MetadataHttpEndpoint": ["enabled" if metadata.enabled else "disabled"],
        "ec2:MetadataHttpTokens": ["required" if metadata.tokens_required else "optional"],
        "ec2:MetadataHttpPutResponseHopLimit": [str(metadata.hop_limit)],
    }


def access_to_create(
    call: Call, request: Request, kind: Kind[Record], action: str, more: Context | None = None
) -> Iterator[Access]:
    """The new resource, and ec2:CreateTags on it if the request tags it."""
    tags = specified_tags(request, kind)
    resource = arn(call.region, call.account, kind.name, "*")
    context = {"ec2:Region": [call.region], **tag_conditions(tags, None), **(more or {})}
    yield Access(resource, context)
    if tags:
        yield Access(resource, {**context, "ec2:CreateAction": [action]}, "ec2:CreateTags")
