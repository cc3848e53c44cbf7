"""`marram account`: accounts that see nothing of each other."""

from typing import Any

import msgspec

from marram.cloud.ec2.default_vpc import create_default_vpc
from marram.cloud.iam.accounts import Account, all_accounts, new_account
from marram.cloud.iam.operator import OPERATOR_NAME, create_operator
from marram.cloud.iam.records import User
from marram.cloud.installation import installation_of
from marram.cloud.transaction import Transaction
from marram.web.admin.actions import AdminContext, Nothing, action


class NewAccount(msgspec.Struct):
    name: str


@action("CreateAccount", NewAccount)
async def create_account(context: AdminContext, asked: NewAccount) -> dict[str, Any]:
    def create(tx: Transaction) -> dict[str, Any]:
        account = new_account(tx, asked.name)
        create_default_vpc(tx, account.id, installation_of(tx).region)
        key = create_operator(tx, account.id)
        return _shape(account) | {
            "administrator": User.arn_of(account.id, OPERATOR_NAME),
            "access_key_id": key.access_key_id,
            "secret_access_key": key.secret_access_key,
        }

    return await context.database.transact(create)


@action("ListAccounts")
async def list_accounts(context: AdminContext, asked: Nothing) -> list[dict[str, Any]]:
    return [_shape(account) for account in all_accounts(context.database.read())]


def _shape(account: Account) -> dict[str, Any]:
    return {
        "name": account.name,
        "id": account.id,
        "created": account.created.replace(microsecond=0),
    }
