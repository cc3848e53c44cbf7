"""Signing in, by an access key or a one-time link, and signing out. All three are audited."""

import re
from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from marram.cloud.iam.authentication import authenticate_by_key
from marram.cloud.iam.callers import Caller
from marram.cloud.iam.console_passes import find_pass, issue_pass, new_token
from marram.cloud.iam.records import AccessKey
from marram.cloud.transaction import Transaction
from marram.store.interface import StoreError
from marram.web.admin.actions import AdminContext
from marram.web.console.cookies import csrf_token, posted_form, token_of, with_token
from marram.web.console.refusals import Refusal
from marram.web.console.rendering import render
from marram.web.faults import as_aws_error
from marram.web.observing.calls import ApiCall
from marram.web.observing.observer import observed
from marram.web.throttling import THROTTLED, Bucket
from marram.wire.errors import AwsError

FAILURES_AT_ONCE = 10
FAILURES_A_SECOND = 0.1
MAX_ADDRESSES = 4096
SPENT_LINK = "This link has been used, or has expired. Run `marram console` for another."
_OWN_PATH = re.compile(r"/[a-z][!-~]*")


class SigningIn:
    def __init__(self, context: AdminContext) -> None:
        self._context = context
        self._failures: dict[str, Bucket] = {}

    async def by_key(self, request: Request) -> Response:
        if request.method != "POST":
            return _form(request, "sign_in.html")
        form = await posted_form(request)
        key_id, secret = form.get("key", "").strip(), form.get("secret", "").strip()
        return await self._sign_in(request, lambda tx: _holder(tx, key_id, secret), key_id)

    async def by_link(self, request: Request) -> Response:
        """Only the form's answer spends the link, so a program that previews it does not."""
        if request.method != "POST":
            return _form(request, "link.html")
        await posted_form(request)
        return await self._sign_in(request, lambda tx: _spend(tx, request.path_params["token"]))

    async def out(self, request: Request) -> Response:
        await posted_form(request)
        await self._context.database.sync()
        seen = ApiCall(request.state.original, "signin", "ConsoleLogout")

        def end(tx: Transaction) -> None:
            if found := find_pass(tx, "session", token_of(request)):
                seen.caller = caller_of(tx, found[1])
                tx.delete(found[0])

        with observed(self._context.observer, seen):
            try:
                await self._context.database.transact(end)
            except StoreError as fault:
                seen.fail(error := as_aws_error(fault, seen.id))
                raise Refusal(error.code, error.message, error.status or 400) from None
        return with_token(RedirectResponse("/sign-in", 303), new_token())

    async def _sign_in(
        self, request: Request, identify: Callable[[Transaction], Caller], key_id: str = ""
    ) -> Response:
        seen = ApiCall(request.state.original, "signin", "ConsoleLogin")

        def begin(tx: Transaction) -> str:
            seen.caller = identify(tx)
            if earlier := find_pass(tx, "session", token_of(request)):
                tx.delete(earlier[0])
            return issue_pass(tx, "session", seen.caller.access_key_id)

        await self._context.database.sync()
        with observed(self._context.observer, seen):
            try:
                allowance = self._admit(seen.request.client)
                token = await self._context.database.transact(begin)
            except (AwsError, StoreError) as fault:
                seen.fail(error := as_aws_error(fault, seen.id))
                refusal = Refusal("", error.message, error.status or 403)
                return _form(request, "sign_in.html", refusal, key_id)
        allowance.taken -= 1
        wanted = request.query_params.get("next", "")
        return with_token(
            RedirectResponse(wanted if _OWN_PATH.fullmatch(wanted) else "/", 303), token
        )

    def _admit(self, address: str) -> Bucket:
        """Charges the address for a failure."""
        allowance = self._failures[address] = self._failures.pop(address, Bucket())
        if len(self._failures) > MAX_ADDRESSES:
            del self._failures[next(iter(self._failures))]
        if not allowance.take(FAILURES_A_SECOND, FAILURES_AT_ONCE):
            message = "Too many sign-ins from this address have failed. Try again in a minute."
            raise AwsError(THROTTLED, message, 429)
        return allowance


def caller_of(tx: Transaction, key: AccessKey) -> Caller:
    return authenticate_by_key(tx, key.id, key.secret_access_key)


def _holder(tx: Transaction, key_id: str, secret: str) -> Caller:
    try:
        return authenticate_by_key(tx, key_id, secret)
    except AwsError as error:
        # One answer for every cause, which tells a stranger nothing of the key.
        raise AwsError(error.code, "No active access key has that id and secret.", 403) from None


def _spend(tx: Transaction, token: str) -> Caller:
    found = find_pass(tx, "link", token)
    if found is None:
        raise AwsError("ExpiredToken", SPENT_LINK, 403)
    tx.delete(found[0])
    return caller_of(tx, found[1])


def _form(
    request: Request, template: str, refusal: Refusal | None = None, key_id: str = ""
) -> Response:
    token = token_of(request) or new_token()
    values = {"csrf": csrf_token(token), "key_id": key_id, "next": request.query_params.get("next")}
    return with_token(render(template, values, refusal), token)
