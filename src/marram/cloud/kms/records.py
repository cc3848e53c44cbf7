"""Keys and their aliases."""

from datetime import datetime, timedelta
from typing import Literal

import msgspec

from marram.cloud.record import Record, now


class Material(msgspec.Struct, frozen=True, kw_only=True):
    secret: bytes
    created: datetime = msgspec.field(default_factory=now)
    rotation: Literal["AUTOMATIC", "ON_DEMAND"] | None = None
    """What added it. None for a key's first."""


class Key(Record, frozen=True, kw_only=True):
    """Its `id` is a UUID."""

    kind = "kms-key"
    secret = True

    materials: tuple[Material, ...]
    """Oldest first. The last one encrypts, and all of them decrypt."""
    policy: str
    description: str = ""
    enabled: bool = True
    deletion_date: datetime | None = None
    rotation_days: int | None = None
    rotation_counted_from: datetime | None = None
    """When automatic rotation was turned on, or last happened."""

    @property
    def arn(self) -> str:
        return kms_arn(self.region, self.account, f"key/{self.id}")

    @property
    def state(self) -> Literal["Enabled", "Disabled", "PendingDeletion"]:
        if self.deletion_date:
            return "PendingDeletion"
        return "Enabled" if self.enabled else "Disabled"

    @property
    def next_rotation(self) -> datetime | None:
        if self.rotation_days is None or self.rotation_counted_from is None:
            return None
        return self.rotation_counted_from + timedelta(days=self.rotation_days)


class Alias(Record, frozen=True, kw_only=True):
    """Its key owns it."""

    kind = "kms-alias"

    name: str
    """Begins with `alias/`."""
    key_id: str
    updated: datetime = msgspec.field(default_factory=now)

    @property
    def arn(self) -> str:
        return kms_arn(self.region, self.account, self.name)


def kms_arn(region: str, account: str, resource: str) -> str:
    return f"arn:aws:kms:{region}:{account}:{resource}"
