"""How an AWS operation is declared: one function, the members it honours, and what it needs.

The dispatcher does the rest once for all of them: constraints, refusing other members, IAM, dry
runs, idempotency tokens, paging and the commit.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.iam.callers import Caller
from marram.cloud.transaction import Transaction
from marram.images.cache import Cache
from marram.wire.model import OperationModel, Paginator, service_model

Shape = dict[str, Any]
"""A structure as boto3 takes or returns it. A member that is None is left out on the wire."""


@dataclass(slots=True)
class Call:
    tx: Transaction
    caller: Caller
    region: str
    cache: Cache
    blobs: Blobs
    context: Mapping[str, Sequence[str]]
    """The condition keys that every request has, such as `aws:SourceIp`."""
    afterwards: list[Callable[[Database], Awaitable[None]]] = field(default_factory=list)
    """Slow work on files, done once the transaction is committed. It may still refuse the call."""
    resources: list[str] = field(default_factory=list)
    """What the dispatcher has asked IAM about."""

    @property
    def account(self) -> str:
        return self.caller.account


@dataclass(slots=True)
class Access:
    """One thing that IAM must allow. The action defaults to the operation's own."""

    resource: str = "*"
    context: Mapping[str, Sequence[str]] = field(default_factory=dict)
    action: str | None = None


Handler = Callable[[Call, Any], Shape]
AccessRule = Callable[[Call, Any], Iterable[Access]]
H = TypeVar("H", bound=Handler)


def any_resource(call: Call, request: object) -> Iterable[Access]:
    """For actions that AWS does not scope to a resource."""
    return [Access()]


@dataclass(frozen=True, slots=True)
class Replay:
    """How to answer a retry that has the same idempotency token."""

    subject_of: Callable[[Shape], str]
    """Picks out of the first answer something that names what was made, and nothing made later."""
    answer: Callable[[Call, Any, str], Shape]
    """Takes the request and that name, and shows the thing as it is now."""


@dataclass(frozen=True, eq=False)
class Operation:
    service: str
    name: str
    handler: Handler
    access: AccessRule
    honours: frozenset[str]
    recorded: frozenset[str]
    defaults: Mapping[str, object]
    page_key: str | Callable[[Any], str] | None
    replay: Replay | None
    pages_itself: bool
    unsigned: bool = False

    @cached_property
    def model(self) -> OperationModel:
        return service_model(self.service).operations[self.name]

    @cached_property
    def paginator(self) -> Paginator | None:
        return None if self.pages_itself else service_model(self.service).paginators.get(self.name)


OPERATIONS: dict[tuple[str, str], Operation] = {}


def operation(
    service: str,
    name: str,
    *,
    access: AccessRule,
    honours: Iterable[str] = (),
    recorded: Iterable[str] = (),
    defaults: Mapping[str, object] | None = None,
    page_key: str | Callable[[Any], str] | None = None,
    replay: Replay | None = None,
    pages_itself: bool = False,
    unsigned: bool = False,
) -> Callable[[H], H]:
    """Register a handler. It is synchronous, changes only `call.tx`, and may be run again.

    `honours` names members that take effect, and `recorded` those that are only stored. A dotted
    path (`Placement.AvailabilityZone`) names part of a structure, or of each item of a list. Any
    other member is refused unless it is empty or equal to its entry in `defaults`, which is false
    where there is none. So a flag that AWS takes to be true needs an entry, and one that changes
    something whichever way it is set needs the entry None.
    `DryRun`, idempotency tokens and paging members are the dispatcher's, and need no mention.
    An operation that takes an idempotency token needs a `replay`.

    A paged operation returns its whole list. `page_key` is the member of an item, or a function of
    one, that is unique and orders the pages; a list of strings needs none. One whose list could be
    too long for that `pages_itself`, and honours the paging members.

    An `unsigned` operation also takes requests with no signature, whose caller is `ANONYMOUS`.
    """

    def register(handler: H) -> H:
        OPERATIONS[service, name] = Operation(
            service,
            name,
            handler,
            access,
            frozenset(honours),
            frozenset(recorded),
            defaults or {},
            page_key,
            replay,
            pages_itself,
            unsigned,
        )
        return handler

    return register
