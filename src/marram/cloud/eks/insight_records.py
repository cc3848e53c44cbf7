"""What is observed for a cluster's insights, beyond its Nodes, add-ons and health."""

from datetime import date, datetime, timedelta
from typing import Literal

import msgspec

from marram.cloud.eks.records import Cluster
from marram.cloud.record import Record, now
from marram.cloud.transaction import Transaction

USE_WINDOW = timedelta(days=30)

Status = Literal["PASSING", "UNKNOWN", "WARNING", "ERROR"]


class InsightsRefresh(Record, frozen=True, kw_only=True):
    """The latest one, under the cluster's id. It began when it was `created`."""

    kind = "insights-refresh"

    ended: datetime | None = None
    problem: str | None = None


class ClientUse(msgspec.Struct, frozen=True):
    """One client's requests to one API that the API server called deprecated."""

    api_version: str
    resource: str
    removed_in: str | None
    user_agent: str
    last: datetime
    by_day: dict[date, int]

    @property
    def recent(self) -> int:
        first_day = (now() - USE_WINDOW).date()
        return sum(count for day, count in self.by_day.items() if day > first_day)


class ApiUse(Record, frozen=True, kw_only=True):
    """What a member's audit log shows, under the member's id. Only its host writes it."""

    kind = "api-use"

    cluster_id: str
    logged: bool = True
    """False for a control plane that an older Marram started with no audit log."""
    clients: tuple[ClientUse, ...] = ()
    read: datetime
    """It has all that was logged before this."""
    offset: int = 0
    mark: int = 0
    """With `offset`, its place in the log."""


class NewObjects(Record, frozen=True, kw_only=True):
    """Under the cluster's id: its objects of kinds that the version before `version` lacks."""

    kind = "new-objects"

    version: str
    paths: tuple[str, ...]


class Transition(msgspec.Struct, frozen=True):
    status: Status
    time: datetime


class InsightHistory(Record, frozen=True, kw_only=True):
    """Under the cluster's id. An insight that has always passed is not in it."""

    kind = "insight-history"

    transitions: dict[str, Transition] = {}


def start_refresh(tx: Transaction, cluster: Cluster) -> InsightsRefresh:
    return tx.put(InsightsRefresh(id=cluster.id, owner=cluster.key))
