"""What every record has in common."""

import secrets
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import ClassVar

import msgspec

KINDS: dict[str, type["Record"]] = {}


def now() -> datetime:
    return datetime.now(UTC)


def iso_time(moment: datetime) -> str:
    """A time in UTC to the second, as AWS writes it in text."""
    return moment.isoformat()[:19] + "Z"


def new_id(prefix: str) -> str:
    """An id in EC2's form, such as `vpc-0a1b2c3d4e5f60718`."""
    return f"{prefix}-0{secrets.token_hex(8)}"


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """One immutable value in the store.

    `kind` and the fields' names are the stored format. A new field needs a default.
    """

    kind: ClassVar[str]
    secret: ClassVar[bool] = False
    """Whether the record is encrypted at rest."""

    id: str
    """Unique within the kind, across accounts and regions."""
    account: str = ""
    region: str = ""
    created: datetime = msgspec.field(default_factory=now)
    tags: dict[str, str] = {}
    owner: str | None = None
    """The key of the record that this one was derived from, and goes with."""
    deleting: bool = False
    """The collector removes a deleting record once nothing uses it and it owns nothing."""

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    @classmethod
    def key_of(cls, id: str) -> str:
        return f"{cls.kind}/{id}"

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.id}"

    @property
    def tag_keys(self) -> tuple[str, ...]:
        return tuple(self.tags)

    @property
    def tag_pairs(self) -> tuple[tuple[str, str], ...]:
        return tuple(self.tags.items())

    def uses(self) -> Iterable[str]:
        """The keys of the records that must outlast this one."""
        return ()
