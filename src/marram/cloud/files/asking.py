"""Lets a transaction, which cannot wait, read the files of other hosts.

It runs once with stand-ins for what it asked, and is dropped. Then all the questions are put at
once, and it runs again with their answers.
"""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar, cast

import msgspec

from marram.blobs.folder import Blobs
from marram.blobs.location import Missing, OutOfReach
from marram.cloud.database import Database
from marram.cloud.files.peers import Question, ask_host
from marram.cloud.transaction import Transaction

OPTIONAL_SECONDS = 2
"""How long an answer is awaited that the transaction can do without."""
AT_ONCE = 16

T = TypeVar("T")
Key = tuple[str, type, bytes]


@dataclass(frozen=True)
class _Asked:
    host_id: str
    question: Question[Any]
    stand_in: Any
    optional: bool


@dataclass(slots=True)
class _Run:
    tx: Transaction
    answers: dict[Key, Any]
    unanswered: dict[Key, _Asked] = field(default_factory=dict)


class _Unanswered(Exception):
    def __init__(self, questions: dict[Key, _Asked]) -> None:
        self.questions = questions


_running: ContextVar[_Run | None] = ContextVar("running", default=None)


async def transact_asking(
    database: Database, blobs: Blobs, change: Callable[[Transaction], T]
) -> T:
    answers: dict[Key, Any] = {}
    while True:
        try:
            return await database.transact(partial(_run, change, answers))
        except _Unanswered as stop:
            questions = stop.questions
        await _put_all(database, blobs, questions, answers)


async def _put_all(
    database: Database, blobs: Blobs, questions: dict[Key, _Asked], answers: dict[Key, Any]
) -> None:
    turns = asyncio.Semaphore(AT_ONCE)

    async def put(key: Key, asked: _Asked) -> None:
        try:
            async with asyncio.timeout(OPTIONAL_SECONDS if asked.optional else None), turns:
                answers[key] = await ask_host(database, blobs, asked.host_id, asked.question)
        except (OutOfReach, Missing, TimeoutError):
            if not asked.optional:
                raise
            answers[key] = asked.stand_in

    await asyncio.gather(*(put(*each) for each in questions.items()))


def asking_transaction() -> Transaction | None:
    """The one that `transact_asking` is running."""
    run = _running.get()
    return run.tx if run else None


def ask(
    blobs: Blobs, host_id: str, question: Question[T], stand_in: T, *, optional: bool = False
) -> T:
    """If its host is silent, an `optional` question keeps its stand-in, and any other fails."""
    if blobs.host_id in ("", host_id):
        return question.look(blobs)
    run = _running.get()
    assert run, "Only `transact_asking` can reach another host."
    key = host_id, type(question), msgspec.msgpack.encode(question)
    if key in run.answers:
        return cast(T, run.answers[key])
    run.unanswered[key] = _Asked(host_id, question, stand_in, optional)
    return stand_in


def _run(change: Callable[[Transaction], T], answers: dict[Key, Any], tx: Transaction) -> T:
    token = _running.set(run := _Run(tx, answers))
    try:
        result = change(tx)
    finally:
        _running.reset(token)
    if run.unanswered:
        raise _Unanswered(run.unanswered)
    return result
