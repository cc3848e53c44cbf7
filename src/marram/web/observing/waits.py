"""What reconcilers wait for, on every host. It is kept in memory, so each host is asked."""

import asyncio
from collections.abc import Sequence

import msgspec

from marram.cloud.database import Database
from marram.cloud.hosts import host_label, live_hosts
from marram.cloud.peer_calls import NoAnswer, call_peer
from marram.cloud.rack import rack_of
from marram.reconcile.queue import WorkQueue
from marram.web.http import Request, Response
from marram.web.json_bodies import json_response

WAITS_PATH = "/waits"
ANSWER_SECONDS = 2


class Waits(msgspec.Struct, frozen=True):
    """Those of one queue."""

    name: str
    prefix: str
    waits: dict[str, str]
    failing: set[str]
    host: str | None = None
    """Its name, in a rack."""


def own_waits(queues: Sequence[WorkQueue], host: str | None = None) -> list[Waits]:
    return [Waits(q.name, q.prefix, dict(q.waits), set(q.failing), host) for q in queues if q.waits]


async def answer_waits(queues: Sequence[WorkQueue], _: Request) -> Response:
    return json_response(own_waits(queues))


async def all_waits(database: Database, queues: Sequence[WorkQueue], own_id: str) -> list[Waits]:
    tx = database.read()
    if rack_of(tx) is None or not own_id:
        return own_waits(queues)
    others = (_ask(database, own_id, host.id) for host in live_hosts(tx) if host.id != own_id)
    own = own_waits(queues, host_label(tx, own_id))
    return own + [each for answer in await asyncio.gather(*others) for each in answer]


async def _ask(database: Database, own_id: str, host_id: str) -> list[Waits]:
    tx = database.read()
    name = host_label(tx, host_id)
    try:
        status, body = await call_peer(tx, own_id, host_id, WAITS_PATH, seconds=ANSWER_SECONDS)
        if status != 200:
            raise NoAnswer(body.decode(errors="replace"))
    except NoAnswer as error:
        waiting = {host_id: f"an answer from {name}, whose waits are not shown. {error}"}
        return [Waits("hosts", "host/", waiting, set(), name)]
    theirs = msgspec.json.decode(body, type=list[Waits])
    return [msgspec.structs.replace(each, host=name) for each in theirs]
