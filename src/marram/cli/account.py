"""`marram account`."""

from cyclopts import App

from marram.cli.admin import call_admin
from marram.cli.terminal import print_json, print_table
from marram.daemon.settings import load_settings

account = App(name="account", help="Make and list AWS accounts that see nothing of each other.")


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
    if json:
        print_json(accounts)
    else:
        columns = ("name", "id", "created")
        rows = [[each[column] for column in columns] for each in accounts]
        print_table([[column.upper() for column in columns], *rows])
