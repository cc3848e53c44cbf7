"""What has become of the file of a layer, a log group or a snapshot, and what its loss means."""

from typing import Literal

from marram.cloud.ec2.volume_records import Snapshot
from marram.cloud.ec2.volumes import snapshot_status
from marram.cloud.ecr.records import Blob, Upload
from marram.cloud.eks.snapshots import ClusterSnapshot, fail_snapshot, saved_etcd
from marram.cloud.logs.groups import LogGroup
from marram.cloud.transaction import Transaction

Kept = Blob | LogGroup | Snapshot | ClusterSnapshot
Condition = Literal["being made", "on its host", "on no host", "unwanted"]
"""One that is on no host is in the object store, or has failed."""


def condition_of(tx: Transaction, record: Kept) -> Condition:
    if record.deleting:
        return "unwanted"
    match record:
        case Blob(discarded=True) | LogGroup(discarded=True):
            return "unwanted"
        case LogGroup():
            return "on its host"
        case Blob():
            made, elsewhere = record.digest is not None, record.in_bucket or record.lost
        case Snapshot():
            status = snapshot_status(tx, record)
            made, elsewhere = status.state != "pending", status.in_bucket or status.state == "error"
        case ClusterSnapshot():
            saved = saved_etcd(tx, record.id)
            made = saved is not None
            elsewhere = record.state == "failed" or (saved is not None and saved.in_bucket)
    return "on no host" if elsewhere else "on its host" if made else "being made"


def write_off(tx: Transaction, record: Kept, cause: str) -> None:
    """A log group goes on without its events."""
    match record:
        case Blob():
            tx.update(record, lost=True)
            if upload := tx.get(Upload, record.id):
                tx.delete(upload)
        case Snapshot():
            tx.update(snapshot_status(tx, record), state="error", problem=cause)
        case ClusterSnapshot(state="pending"):
            fail_snapshot(tx, record, cause)
        case ClusterSnapshot():
            # The copies of its volumes may be on other hosts, and still make new volumes.
            tx.update(record, state="failed", problem=cause)
