"""Volumes and snapshots: what was asked for, and what their host sees."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

import msgspec

from marram.cloud.record import Record, now


class VolumeSettings(msgspec.Struct, frozen=True, kw_only=True):
    """What ModifyVolume can change. All but the size is only recorded."""

    size_gib: int
    type: str = "gp2"
    iops: int | None = None
    throughput: int | None = None


class VolumeSpec(msgspec.Struct, frozen=True, kw_only=True):
    """A volume as a request gives it. With no size, it takes its snapshot's."""

    size_gib: int | None = None
    snapshot_id: str | None = None
    type: str = "gp2"
    iops: int | None = None
    throughput: int | None = None
    encrypted: bool = False
    kms_key_id: str | None = None
    tags: dict[str, str] = {}


class LaunchVolume(msgspec.Struct, frozen=True, kw_only=True):
    device: str
    spec: VolumeSpec
    delete_on_termination: bool = True


class Attachment(msgspec.Struct, frozen=True, kw_only=True):
    """It stays on its volume until the host has let go, so a volume never has two."""

    instance_id: str
    device: str
    epoch: int
    created: datetime
    desired: Literal["attached", "detached", "forced off"] = "attached"
    delete_on_termination: bool = False

    @property
    def awaited(self) -> str:
        """What its end waits for while it is busy."""
        return f"{self.instance_id} to unmount and close {self.device}"


class Modification(msgspec.Struct, frozen=True, kw_only=True):
    number: int
    original: VolumeSettings
    started: datetime = msgspec.field(default_factory=now)


class Volume(Record, frozen=True, kw_only=True):
    kind = "volume"

    host_id: str
    zone: str
    settings: VolumeSettings
    """The latest that were asked for."""
    snapshot_id: str | None = None
    encrypted: bool = False
    kms_key_id: str | None = None
    """These two are only recorded."""
    epoch: int = 0
    """How many attachments it has had."""
    attachment: Attachment | None = None
    modification: Modification | None = None
    """The latest one."""
    restore_id: str | None = None
    """The last restore of its cluster that has unpacked other data for it."""

    @property
    def instance_id(self) -> str | None:
        return self.attachment.instance_id if self.attachment else None


class VolumeStatus(Record, frozen=True, kw_only=True):
    """Under the volume's id, from before its file is made until that is gone.

    Its host writes it, and the leader for a host that has been removed.
    """

    kind = "volume-status"

    state: Literal["creating", "ready", "error"] = "creating"
    problem: str | None = None
    """Why it could not be made, or cannot be attached."""
    epoch: int = 0
    """The only attachment that may reach the data."""
    attachment: Literal["attaching", "attached", "busy", "detached"] = "detached"
    holder: Attachment | None = None
    """In a rack, the one for which a machine on the data's own host may have the file."""
    modification: int = 0
    """The number of the last one that ended."""
    modified: datetime | None = None
    modification_failure: str | None = None
    restore_id: str | None = None
    """The last one whose data it has been given."""

    def uses(self) -> Iterable[str]:
        return [Volume.key_of(self.id)]


class Snapshot(Record, frozen=True, kw_only=True):
    """A whole copy, which needs nothing of its volume once it is made."""

    kind = "snapshot"

    host_id: str
    volume_id: str
    size_gib: int
    description: str = ""
    encrypted: bool = False
    kms_key_id: str | None = None


class SnapshotStatus(Record, frozen=True, kw_only=True):
    """Under the snapshot's id, from before its file is made until that is gone. The host's."""

    kind = "snapshot-status"

    state: Literal["pending", "completed", "error"] = "pending"
    problem: str | None = None
    stored_bytes: int | None = None
    completed: datetime | None = None
    digest: str | None = None
    """Of one that is part of a cluster's snapshot."""
    copied: datetime | None = None
    """When its host had the whole of it, if it then went on to the object store."""
    in_bucket: bool = False

    def uses(self) -> Iterable[str]:
        return [Snapshot.key_of(self.id)]


class FullDisk(Record, frozen=True, kw_only=True):
    """Exists, under a host's id, while the host sees no room for volumes."""

    kind = "full-disk"

    cause: str
