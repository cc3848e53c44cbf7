"""Users' long-lived keys."""

from marram.cloud.iam.records import AccessKey, User, new_secret_key, unique_id
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

MAX_KEYS_PER_USER = 2
KEY_ID_LENGTH = 20


def new_access_key(tx: Transaction, user: User) -> AccessKey:
    if len(tx.all(AccessKey, user_id=user.id)) >= MAX_KEYS_PER_USER:
        raise AwsError(
            "LimitExceeded",
            f"The user {user.name} has {MAX_KEYS_PER_USER} access keys, which is the limit. "
            "Delete one first.",
            409,
        )
    return tx.put(
        AccessKey(
            id=unique_id("AKIA", KEY_ID_LENGTH),
            account=user.account,
            user_id=user.id,
            secret_access_key=new_secret_key(),
        )
    )
