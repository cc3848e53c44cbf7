"""`POST /marram/admin/ACTION`, with JSON both ways.

Each is signed, open only to the operator's account, and the IAM action `marram:ACTION`.
"""

import importlib
import pkgutil
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

import marram.web.admin
from marram.blobs.folder import Blobs
from marram.cloud.database import Database
from marram.cloud.iam.authentication import authenticate
from marram.cloud.iam.authorization import authorize
from marram.cloud.installation import installation_of
from marram.images.cache import Cache
from marram.reconcile.queue import WorkQueue
from marram.web.http import Request, Response
from marram.wire.errors import AwsError

ADMIN_PATH = "/marram/admin/"


@dataclass(frozen=True)
class AdminContext:
    database: Database
    blobs: Blobs
    cache: Cache
    queues: Sequence[WorkQueue]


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
        name = request.path.removeprefix(ADMIN_PATH)
        if name not in _ACTIONS:
            return Response(404, b"The service has no such action. It may be an older Marram.")
        kind, handler = _ACTIONS[name]
        try:
            self._admit(request, name)
            answer = await handler(self._context, _decode(request.body, kind))
        except AwsError as error:
            return Response(error.status or 400, error.message.encode())
        return Response(200, msgspec.json.encode(answer), "application/json")

    def _admit(self, request: Request, name: str) -> None:
        tx = self._context.database.read()
        caller, _ = authenticate(tx, request)
        if caller.account != installation_of(tx).account:
            raise AwsError("AccessDenied", f"Only the operator's account may call {name}.", 403)
        authorize(tx, caller, f"marram:{name}", "*", {})


def _decode(body: bytes, kind: type) -> Any:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise AwsError("ValidationError", f"The request is malformed: {error}") from None
