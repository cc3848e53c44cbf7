"""Counts, in each member's audit log, the requests that its API server marked as deprecated.

The counts and the place in the log are written together, so no request is counted twice.
"""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec

from marram.cloud.database import Database
from marram.cloud.eks.insight_records import USE_WINDOW, ApiUse, ClientUse, InsightsRefresh
from marram.cloud.eks.records import ClusterStatus, Member
from marram.cloud.reconciling import Reconciler
from marram.cloud.record import now
from marram.cloud.transaction import Transaction
from marram.host.api_server_options import AUDIT_LOG
from marram.host.log_files import Cursor, read_on
from marram.reconcile.queue import SETTLED, Outcome

POLL_SECONDS = 60.0
MOST_CLIENTS = 50
"""Of one API. Clients choose their own names."""
AGENT_LENGTH = 200
DEPRECATED = "k8s.io/deprecated"
OWN_AGENTS = ("kube-apiserver/", "kube-controller-manager/", "kube-scheduler/")
"""These move with the control plane."""


class _Target(msgspec.Struct, rename="camel"):
    resource: str
    api_version: str
    api_group: str = ""


class _Event(msgspec.Struct, rename="camel"):
    object_ref: _Target
    stage_timestamp: datetime
    annotations: dict[str, str]
    user_agent: str = ""


def api_use_reader(database: Database, folder_of: Callable[[str], Path]) -> Reconciler:
    # Lines that count for nothing are not worth a write, and do no harm if they are read again.
    skimmed: dict[str, Cursor] = {}

    async def reconcile(id: str) -> Outcome:
        tx, began = database.read(), now()
        member = tx.get(Member, id)
        if member is None or member.deleting:
            skimmed.pop(id, None)
            return SETTLED
        status, old = tx.get(ClusterStatus, member.cluster_id), tx.get(ApiUse, id)
        if not (status and status.serving):
            return SETTLED
        refresh = tx.get(InsightsRefresh, member.cluster_id)
        use = old or ApiUse(id=id, owner=member.key, cluster_id=member.cluster_id, read=began)
        log = folder_of(id) / AUDIT_LOG.lstrip("/")
        start = skimmed.get(id) or Cursor(use.offset, use.mark)
        clients, cursor = await asyncio.to_thread(_count, log, start, use.clients)
        use = msgspec.structs.replace(use, clients=clients, logged=log.exists())

        def write(tx: Transaction) -> None:
            if tx.find(Member, id=id, deleting=False):
                tx.update(use, read=began, offset=cursor.offset, mark=cursor.mark)

        if use != old or (refresh and use.read < refresh.created):
            # A write that raises may still have been stored, so the record must decide.
            skimmed.pop(id, None)
            await database.transact(write)
        skimmed[id] = cursor
        return Outcome(again_in=POLL_SECONDS)

    return Reconciler("api-use", Member, reconcile)


def _count(
    log: Path, cursor: Cursor, known: Iterable[ClientUse]
) -> tuple[tuple[ClientUse, ...], Cursor]:
    apis: dict[tuple[str, str], dict[str, ClientUse]] = {}
    for client in known:
        apis.setdefault((client.api_version, client.resource), {})[client.user_agent] = client
    more = True
    while more:
        reading = read_on(log, cursor)
        cursor, more = reading.cursor, reading.more
        for event in filter(None, map(_deprecated_request, reading.lines)):
            target, agent = event.object_ref, event.user_agent[:AGENT_LENGTH]
            api = f"{target.api_group}/{target.api_version}".lstrip("/"), target.resource
            clients = apis.setdefault(api, {})
            clients[agent] = _counted(clients.pop(agent, None), event, api, agent)
    latest = (each for clients in apis.values() for each in [*clients.values()][-MOST_CLIENTS:])
    return tuple(each for each in latest if each.recent), cursor


def _deprecated_request(line: str) -> _Event | None:
    if DEPRECATED in line:
        with suppress(msgspec.DecodeError):  # It was too long, and was cut.
            event = msgspec.json.decode(line, type=_Event)
            if DEPRECATED in event.annotations and not event.user_agent.startswith(OWN_AGENTS):
                return event
    return None


def _counted(old: ClientUse | None, event: _Event, api: tuple[str, str], agent: str) -> ClientUse:
    time, counts = event.stage_timestamp, old.by_day if old else {}
    by_day = {day: count for day, count in counts.items() if day > (time - USE_WINDOW).date()}
    by_day[time.date()] = by_day.get(time.date(), 0) + 1
    return ClientUse(*api, event.annotations.get("k8s.io/removed-release"), agent, time, by_day)
