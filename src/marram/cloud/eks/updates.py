"""An update: a change that has been written, and is in progress until it is seen in effect."""

import uuid
from datetime import datetime, timedelta
from typing import Literal

from marram.cloud.eks.records import Cluster, Issue
from marram.cloud.record import Record, now
from marram.cloud.transaction import Transaction

VERSION_UPDATE, VERSION_ROLLBACK = "VersionUpdate", "VersionRollback"
ROLLBACK_WINDOW = timedelta(days=7)


class Update(Record, frozen=True, kw_only=True):
    """Owned by what it changes."""

    kind = "update"

    type: str
    params: dict[str, str]
    deadline: datetime
    errors: tuple[Issue, ...] = ()
    """What holds it up so far."""


class UpdateResult(Record, frozen=True, kw_only=True):
    """Under the update's id, once it has ended."""

    kind = "update-result"

    status: Literal["Successful", "Failed", "Cancelled"]
    errors: tuple[Issue, ...] = ()


class Cancellation(Record, frozen=True, kw_only=True):
    """Under the update's id. Whatever carries the update out goes back, and ends it Cancelled."""

    kind = "update-cancellation"


def begin_update(
    tx: Transaction, subject: Record, type: str, params: dict[str, str], patience: timedelta
) -> Update:
    return tx.put(
        Update(
            id=str(uuid.uuid4()),
            account=subject.account,
            region=subject.region,
            owner=subject.key,
            type=type,
            params=params,
            deadline=now() + patience,
        )
    )


def end_update(
    tx: Transaction,
    update: Update,
    status: Literal["Successful", "Failed", "Cancelled"],
    errors: tuple[Issue, ...] = (),
) -> None:
    tx.put(UpdateResult(id=update.id, owner=update.key, status=status, errors=errors))


def updates_in_progress(tx: Transaction, subject: Record) -> list[Update]:
    return [each for each in tx.all(Update, owner=subject.key) if not tx.get(UpdateResult, each.id)]


def is_cancelled(tx: Transaction, update: Update) -> bool:
    return tx.get(Cancellation, update.id) is not None


def rollback_closes(tx: Transaction, cluster: Cluster) -> datetime | None:
    """Until when it may go back a version. None unless an upgrade gave it the one that it has."""
    for update in reversed(tx.all(Update, owner=cluster.key)):
        if update.type in (VERSION_UPDATE, VERSION_ROLLBACK):
            result = tx.get(UpdateResult, update.id)
            if result and result.status == "Successful":
                upgraded = (update.type, update.params["Version"]) == (
                    VERSION_UPDATE,
                    cluster.version,
                )
                return result.created + ROLLBACK_WINDOW if upgraded else None
    return None
