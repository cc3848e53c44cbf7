"""`POST /marram/admin/ACTION`, with JSON both ways.

Each is signed, open only to the operator's account, and the IAM action `marram:ACTION`.
`GET /marram/admin/metrics` is `marram:GetMetrics`, and takes an access key as a name and password.
"""

import importlib
import pkgutil
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import msgspec

import marram.web.admin
from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.iam.authentication import authenticate, authenticate_by_key
from marram.cloud.iam.authorization import authorize
from marram.cloud.iam.callers import Caller
from marram.cloud.installation import installation_of
from marram.cloud.transaction import Transaction
from marram.images.cache import Cache
from marram.reconcile.queue import WorkQueue
from marram.web.conditions import global_context
from marram.web.faults import as_aws_error
from marram.web.http import Request, Response
from marram.web.json_bodies import MALFORMED, json_response
from marram.web.observing.calls import ApiCall
from marram.web.observing.observer import Observer, observed
from marram.web.observing.waits import Waits, all_waits
from marram.wire.errors import AwsError

ADMIN_PATH = "/marram/admin/"
METRICS_PATH = f"{ADMIN_PATH}metrics"
FROM_THE_VIEW = ("GetStatus",)
"""These answer without a quorum."""


@dataclass(frozen=True)
class AdminContext:
    database: Database
    blobs: Blobs
    cache: Cache
    queues: Sequence[WorkQueue]
    observer: Observer | None = None
    invite: Callable[[str | None, timedelta], Awaitable[str]] | None = None
    """Makes a join token, from this host's address and the token's lifetime."""
    caller: Caller | None = None
    """Set for an action's handler."""

    async def waits(self) -> list[Waits]:
        return await all_waits(self.database, self.queues, self.blobs.host_id)


class Nothing(msgspec.Struct):
    """The request of an action that takes no argument."""


Action = Callable[[AdminContext, Any], Awaitable[Any]]
A = TypeVar("A", bound=Action)

_ACTIONS: dict[str, tuple[type, Action]] = {}


def action(name: str, request: type = Nothing) -> Callable[[A], A]:
    """Register a handler of that type of request. It refuses by raising AwsError."""

    def register(handler: A) -> A:
        _ACTIONS[name] = request, handler
        return handler

    return register


class Admin:
    def __init__(self, context: AdminContext) -> None:
        self._context = context
        for module in pkgutil.iter_modules(marram.web.admin.__path__, "marram.web.admin."):
            importlib.import_module(module.name)

    async def __call__(self, request: Request) -> Response:
        observer, name = self._context.observer, request.path.removeprefix(ADMIN_PATH)
        if observer and request.path == METRICS_PATH:
            name, answer = "GetMetrics", partial(self._scrape, observer)
        elif name in _ACTIONS:
            answer = partial(self._act, *_ACTIONS[name])
        else:
            return Response(404, b"The service has no such action. It may be an older Marram.")
        with observed(observer, ApiCall(request, "marram", name)) as call:
            try:
                return await answer(call)
            except Exception as fault:
                call.fail(error := as_aws_error(fault, call.id))
                return Response(error.status or 400, error.message.encode(errors="replace"))

    async def _act(self, kind: type, handler: Action, call: ApiCall) -> Response:
        if call.name not in FROM_THE_VIEW:
            await self._context.database.sync()
        call.caller, _ = authenticate(self._context.database.read(), call.request)
        authorize_action(self._context.database.read(), call.caller, call.name, call.request)
        asked = _decode(call.request.body, kind)
        call.parameters = msgspec.to_builtins(asked, builtin_types=[bytes])
        answer = await handler(replace(self._context, caller=call.caller), asked)
        return json_response(answer)

    async def _scrape(self, observer: Observer, call: ApiCall) -> Response:
        database = self._context.database
        call.caller = authenticate_by_key(database.read(), *_basic_credentials(call.request))
        authorize_action(database.read(), call.caller, call.name, call.request)
        from marram.web.observing.metrics import CONTENT_TYPE, exposition

        text = await exposition(database, self._context.queues, observer)
        return Response(200, text, CONTENT_TYPE)


def authorize_action(tx: Transaction, caller: Caller, name: str, request: Request) -> None:
    installation = installation_of(tx)
    if caller.account != installation.account:
        raise AwsError("AccessDenied", f"Only the operator's account may call {name}.", 403)
    authorize(tx, caller, f"marram:{name}", "*", global_context(request, installation.region))


def _basic_credentials(request: Request) -> tuple[str, str]:
    if credentials := request.basic_credentials():
        return credentials
    message = "Give an access key's id and secret as the name and password of HTTP Basic."
    raise AwsError("MissingAuthenticationToken", message, 403)


def _decode(body: bytes, kind: type) -> Any:
    try:
        return msgspec.json.decode(body, type=kind)
    except MALFORMED as error:
        raise AwsError("ValidationError", f"The request is malformed: {error}") from None
