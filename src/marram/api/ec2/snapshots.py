"""Snapshots of volumes. None is shared with another account."""

from collections.abc import Iterator

from marram.api.ec2.access import access_to_create, all_of, on, on_existing
from marram.api.ec2.filters import Filters, always, described
from marram.api.ec2.kinds import SNAPSHOT, VOLUME, arn
from marram.api.ec2.parameters import Request
from marram.api.ec2.tagging import new_tags, tag_list
from marram.api.operation import Access, Call, Shape, any_resource, operation
from marram.cloud.ec2.volume_records import Snapshot
from marram.cloud.ec2.volumes import new_snapshot, snapshot_status
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

MAX_DESCRIPTION_LENGTH = 255

FILTERS: Filters[Snapshot] = {
    "snapshot-id": "id",
    "volume-id": "volume_id",
    "volume-size": "size_gib",
    "description": "description",
    "encrypted": "encrypted",
    "status": lambda tx, snapshot: snapshot_status(tx, snapshot).state,
    "progress": lambda tx, snapshot: _shape(tx, snapshot)["Progress"],
    "storage-tier": always("standard"),
    "owner-alias": always(None),
}


def _on_new_snapshot(call: Call, request: Request) -> Iterator[Access]:
    parent = arn(call.region, call.account, VOLUME.name, request["VolumeId"])
    conditions = {"ec2:ParentVolume": [parent]}
    return access_to_create(call, request, SNAPSHOT, "CreateSnapshot", conditions)


@operation(
    "ec2",
    "CreateSnapshot",
    access=all_of(on(VOLUME, "VolumeId"), _on_new_snapshot),
    honours=["VolumeId", "Description", "TagSpecifications"],
    defaults={"Location": "regional"},
)
def create_snapshot(call: Call, request: Request) -> Shape:
    volume, description = VOLUME.get(call, request["VolumeId"]), request.get("Description", "")
    if len(description) > MAX_DESCRIPTION_LENGTH:
        raise AwsError(
            "InvalidParameterValue",
            f"A description has up to {MAX_DESCRIPTION_LENGTH} characters, not {len(description)}.",
        )
    return _shape(call.tx, new_snapshot(call.tx, volume, description, new_tags(request, SNAPSHOT)))


@operation(
    "ec2",
    "DescribeSnapshots",
    access=any_resource,
    honours=["SnapshotIds", "Filters", "OwnerIds", "RestorableByUserIds"],
    defaults={"MaxResults": 0},
    page_key="SnapshotId",
)
def describe_snapshots(call: Call, request: Request) -> Shape:
    for id in request.get("SnapshotIds", []):
        SNAPSHOT.use(call, id)
    found = described(call, request, SNAPSHOT, "SnapshotIds", FILTERS)
    for accounts in (request.get("OwnerIds"), request.get("RestorableByUserIds")):
        if accounts and {"self", call.account}.isdisjoint(accounts):
            found = []
    return {"Snapshots": [_shape(call.tx, each) for each in found if not each.deleting]}


@operation(
    "ec2", "DeleteSnapshot", access=on_existing(SNAPSHOT, "SnapshotId"), honours=["SnapshotId"]
)
def delete_snapshot(call: Call, request: Request) -> Shape:
    snapshot = SNAPSHOT.use(call, request["SnapshotId"])
    if snapshot.owner:
        raise AwsError(
            "InvalidSnapshot.InUse",
            f"The snapshot '{snapshot.id}' is in use by {snapshot.owner}, and goes with it at "
            "`marram cluster snapshot delete`.",
        )
    call.tx.update(snapshot, deleting=True)
    return {}


def _shape(tx: Transaction, snapshot: Snapshot) -> Shape:
    status = snapshot_status(tx, snapshot)
    return {
        "SnapshotId": snapshot.id,
        "VolumeId": snapshot.volume_id,
        "VolumeSize": snapshot.size_gib,
        "OwnerId": snapshot.account,
        "Description": snapshot.description,
        "State": status.state,
        "StateMessage": status.problem,
        "Progress": "100%" if status.state == "completed" else "0%",
        "StartTime": snapshot.created,
        "CompletionTime": status.completed,
        "FullSnapshotSizeInBytes": status.stored_bytes,
        "StorageTier": "standard",
        "Encrypted": snapshot.encrypted,
        "KmsKeyId": snapshot.kms_key_id,
        "Tags": tag_list(snapshot) or None,
    }
