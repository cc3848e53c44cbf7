"""`marram account quotas` and `set-quota`."""

from typing import Annotated, Any

import msgspec

from marram.cloud.iam.accounts import OPERATORS_ACCOUNT_NAME, all_accounts
from marram.cloud.quotas import (
    DEFAULTS,
    EVERY_ACCOUNT,
    QUOTAS,
    REQUEST_RATE,
    ChosenQuotas,
    limit_of,
    usage_of,
)
from marram.cloud.transaction import Transaction
from marram.web.admin.actions import AdminContext, action
from marram.wire.errors import AwsError, shown


class Whose(msgspec.Struct):
    account: str | None = None


class Choice(msgspec.Struct):
    name: str
    limit: Annotated[int, msgspec.Meta(ge=0, le=10**9)] | None
    """None takes an earlier choice back."""
    account: str | None = None
    """None chooses for every account that has no value of its own."""


@action("ListQuotas", Whose)
async def list_quotas(context: AdminContext, asked: Whose) -> list[dict[str, Any]]:
    tx = context.database.read()
    account = _account_id(tx, asked.account or OPERATORS_ACCOUNT_NAME)
    return [
        {
            "name": name,
            "used": usage_of(tx, name, account) if name in QUOTAS else None,
            "limit": limit_of(tx, name, account),
            "default": default,
        }
        for name, default in DEFAULTS.items()
    ]


@action("SetQuota", Choice)
async def set_quota(context: AdminContext, asked: Choice) -> None:
    if asked.name not in DEFAULTS:
        message = f"There is no quota {shown(asked.name)}. There are {', '.join(DEFAULTS)}."
        raise AwsError("ValidationError", message)
    if (asked.name, asked.limit) == (REQUEST_RATE, 0):
        raise AwsError("ValidationError", f"{REQUEST_RATE} must be at least 1.")

    def choose(tx: Transaction) -> None:
        id = EVERY_ACCOUNT if asked.account is None else _account_id(tx, asked.account)
        chosen = tx.get(ChosenQuotas, id) or ChosenQuotas(id=id)
        limits = chosen.limits | {asked.name: asked.limit}
        tx.update(chosen, limits={name: n for name, n in limits.items() if n is not None})

    await context.database.transact(choose)


def _account_id(tx: Transaction, name: str) -> str:
    for account in all_accounts(tx):
        if name in (account.name, account.id):
            return account.id
    message = f"There is no account {shown(name)}. `marram account list` shows them."
    raise AwsError("NoSuchEntity", message, 404)
