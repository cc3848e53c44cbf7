"""Accounts besides the operator's, which is the installation's own."""

import re
import secrets

from marram.cloud.installation import installation_of
from marram.cloud.record import Record
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError, shown

OPERATORS_ACCOUNT_NAME = "operator"
NAME = re.compile(r"[a-z][a-z0-9-]{0,62}")


class Account(Record, frozen=True, kw_only=True):
    """The `id` is the account's twelve digits."""

    kind = "account"

    name: str


def all_accounts(tx: Transaction) -> list[Account]:
    """The operator's first."""
    installation = installation_of(tx)
    own = Account(
        id=installation.account, name=OPERATORS_ACCOUNT_NAME, created=installation.created
    )
    return [own, *tx.all(Account)]


def new_account(tx: Transaction, name: str) -> Account:
    if not NAME.fullmatch(name):
        raise AwsError(
            "ValidationError",
            f"The account name {shown(name)} must be 1 to 63 lower-case letters, digits and "
            "hyphens, and begin with a letter.",
        )
    taken = {account.name: account.id for account in all_accounts(tx)}
    if name in taken:
        message = f"The account {name} already exists, as {taken[name]}."
        raise AwsError("EntityAlreadyExists", message, 409)
    while (id := new_account_id()) in taken.values():
        pass
    return tx.put(Account(id=id, name=name))


def new_account_id() -> str:
    return str(10**11 + secrets.randbelow(9 * 10**11))
