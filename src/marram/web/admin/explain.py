"""What `marram explain` shows, for any kind of record."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from typing import Annotated, Any

import msgspec

from marram.cloud.record import Record
from marram.cloud.transaction import Transaction
from marram.web.admin.actions import AdminContext, action
from marram.web.observing.causes import Cause, causes_of
from marram.web.observing.events import Event, Events
from marram.web.observing.naming import arn_of, family_of, find_named, name_of, not_found
from marram.web.observing.redaction import fields_of
from marram.web.observing.states import state_of
from marram.web.observing.waits import Waits

MAX_RELATED = 100
MAX_CAUSES = 20
MAX_OWN_EVENTS = 40
MAX_PARTS_EVENTS = 10
MAX_EXAMINED_EVENTS = 20_000
IN_THE_HEADING = {"id", "name", "account", "region", "created", "owner", "deleting"}


class Named(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=2048)]


@action("DescribeResource", Named)
async def describe_resource(context: AdminContext, asked: Named) -> dict[str, Any]:
    tx = context.database.read()
    records = list(filter(None, map(tx.by_key, context.database.keys())))
    events = context.observer.events if context.observer else None
    # Records never change, so another thread may look through them.
    record = await asyncio.to_thread(find_named, records, asked.name)
    if record is None:
        if events and (gone := await asyncio.to_thread(_deleted, events, asked.name)):
            return gone
        raise await asyncio.to_thread(not_found, records, asked.name)
    waits = await context.waits()
    answer = _present(context.database.read(), waits, record)
    if events:
        names = {record.id, arn_of(record) or record.id}
        answer["events"] = await asyncio.to_thread(_recent, events, names, record.created)
    return answer


def _present(tx: Transaction, waits: list[Waits], record: Record) -> dict[str, Any]:
    aspects, others = family_of(tx, record)
    own_keys = {each.key for each in aspects}
    owner = tx.by_key(record.owner) if record.owner else None
    uses = filter(None, map(tx.by_key, dict.fromkeys(record.uses())))
    return {
        "resource": _brief(tx, record)
        | {"account": record.account, "region": record.region, "created": record.created},
        "waits": waits_shape(tx, waits, record),
        "fields": {each.kind: _fields(each) for each in aspects},
        "owner": owner and _brief(tx, owner),
        "owns": _related(tx, [each for each in others if each.owner in own_keys]),
        "uses": _related(tx, list(uses)),
        "used_by": _related(tx, [each for each in others if each.owner not in own_keys]),
        "events": [],
    }


def _deleted(events: Events, name: str) -> dict[str, Any] | None:
    for event in events.mentioning([name]):
        kind, _, id = event.source.partition("/")
        if event.ended and name in (event.source, id, event.ended.name, event.ended.arn):
            ended = event.ended
            brief = {"key": event.source, "kind": kind, "id": id, "state": "deleted"}
            return {
                "resource": brief | msgspec.structs.asdict(ended),
                "events": _recent(events, {id, ended.arn or id}, ended.created),
            }
    return None


def _recent(events: Events, names: set[str], since: datetime) -> list[dict[str, Any]]:
    """Oldest first. A name may have had an earlier holder, and a part may be talkative."""
    own: list[dict[str, Any]] = []
    parts: list[dict[str, Any]] = []
    for event in islice(events.mentioning(names), MAX_EXAMINED_EVENTS):
        if event.time < since or len(own) == MAX_OWN_EVENTS:
            break
        if names.isdisjoint(event.about):
            continue
        if event.type == "call" or event.about[0] in names:
            _keep(own, event)
        elif len(parts) < MAX_PARTS_EVENTS:
            _keep(parts, event)
    return sorted(own + parts, key=lambda event: event["time"])


def _keep(kept: list[dict[str, Any]], event: Event) -> None:
    """The same thing said again soon after is counted, so that a loop cannot fill the list."""
    for later in kept[-3:]:
        if (later["source"], later["text"]) == (event.source or None, event.text):
            later["count"] += 1
            return
    source = event.source or None
    kept.append(
        {"time": event.time, "type": event.type, "source": source, "text": event.text, "count": 1}
    )


def waits_shape(tx: Transaction, waits: list[Waits], record: Record) -> list[dict[str, Any]]:
    return [_cause(tx, cause) for cause in causes_of(tx, waits, record)[:MAX_CAUSES]]


def _cause(tx: Transaction, cause: Cause) -> dict[str, Any]:
    return {
        "resource": _brief(tx, cause.path[-1]),
        "text": cause.text,
        "failing": cause.failing,
        "reconciler": cause.reconciler,
        "path": [each.key for each in cause.path],
    }


def _fields(record: Record) -> dict[str, Any]:
    return {name: v for name, v in fields_of(record).items() if name not in IN_THE_HEADING}


def _related(tx: Transaction, records: Sequence[Record]) -> dict[str, Any]:
    return {"count": len(records), "items": [_brief(tx, each) for each in records[:MAX_RELATED]]}


def _brief(tx: Transaction, record: Record) -> dict[str, Any]:
    return {
        "key": record.key,
        "kind": record.kind,
        "id": record.id,
        "name": name_of(record),
        "arn": arn_of(record),
        "state": state_of(tx, record),
    }
