"""`marram account`."""

import re

from cyclopts import App

from marram.cli.admin import call_admin
from marram.cli.terminal import print_json, print_listing
from marram.daemon.errors import UserError
from marram.daemon.settings import load_settings
from marram.wire.errors import shown

account = App(name="account", help="Make and list AWS accounts, and set their quotas.")


@account.command
def create(name: str, /, *, json: bool = False) -> None:
    """Make an account, and print its administrator's key as shell lines. It is shown only once.

    Parameters
    ----------
    name
        Lower-case letters, digits and hyphens.
    json
        Print the account and the key as JSON.
    """
    made = call_admin(load_settings().home, "CreateAccount", name=name)
    if json:
        print_json(made)
        return
    print(f"# The key of {made['administrator']}, the administrator of the account {name}.")
    print(f"export AWS_ACCESS_KEY_ID={made['access_key_id']}")
    print(f"export AWS_SECRET_ACCESS_KEY={made['secret_access_key']}")


@account.command(name="list")
def list_accounts(*, json: bool = False) -> None:
    """List the accounts, the operator's first.

    Parameters
    ----------
    json
        Print them as JSON.
    """
    accounts = call_admin(load_settings().home, "ListAccounts")
    print_listing(accounts, "name id created", json=json)


@account.command
def quotas(*, account: str | None = None, json: bool = False) -> None:
    """List an account's quotas, and how much of each it uses.

    Parameters
    ----------
    account
        Its name or id. The default is the operator's.
    json
        Print them as JSON.
    """
    listed = call_admin(load_settings().home, "ListQuotas", account=account)
    print_listing(listed, "name used limit default", json=json)


@account.command
def set_quota(name: str, limit: str, /, *, account: str | None = None) -> None:
    """Change a quota, at once. What already exists stays.

    Parameters
    ----------
    name
        One that `marram account quotas` lists.
    limit
        A number, or `default` to take an earlier one back.
    account
        Its name or id. Without it, this is for every account that has no value of its own.
    """
    if not re.fullmatch(r"default|[0-9]{1,9}", limit):
        raise UserError(f"The limit must be 0 to 999999999, or `default`, not {shown(limit)}.")
    number = None if limit == "default" else int(limit)
    call_admin(load_settings().home, "SetQuota", name=name, limit=number, account=account)
