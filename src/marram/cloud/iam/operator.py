"""An account's first user."""

from marram.cloud.iam.access_keys import new_access_key
from marram.cloud.iam.aws_managed import ADMINISTRATOR_ACCESS
from marram.cloud.iam.entities import new_entity
from marram.cloud.iam.records import User
from marram.cloud.transaction import Transaction
from marram.wire.sigv4 import Credentials

OPERATOR_NAME = "marram"


def create_operator(tx: Transaction, account: str) -> Credentials:
    user = new_entity(tx, User, account, OPERATOR_NAME, policy_arns=(ADMINISTRATOR_ACCESS,))
    key = new_access_key(tx, user)
    return Credentials(key.id, key.secret_access_key)
