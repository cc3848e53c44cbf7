"""A registry's password says who its holder is, and never what they may do."""

from datetime import datetime, timedelta

import msgspec

from marram.cloud.iam.callers import Caller
from marram.cloud.iam.records import AccessKey
from marram.cloud.record import now
from marram.cloud.sealing import seal, unseal
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

USER_NAME = "AWS"
LOGIN = "ecr-login"
LOGIN_TIME = timedelta(hours=12)
DOWNLOAD_TIME = timedelta(hours=1)
DOWNLOAD_PARAMETER = "token"


class Claims(msgspec.Struct, frozen=True):
    caller: Caller
    expires: datetime


def download_purpose(repository_arn: str, digest: str) -> str:
    """That of a token which is good for one layer only."""
    return f"ecr-download {repository_arn} {digest}"


def issue_token(tx: Transaction, purpose: str, caller: Caller, expires: datetime) -> str:
    return seal(tx, purpose, msgspec.json.encode(Claims(caller, expires)))


def holder_of(tx: Transaction, purpose: str, token: str) -> Caller:
    """A role's token outlasts the session that asked for it, and a user's goes with the key."""
    payload = unseal(tx, purpose, token)
    if payload is None:
        raise _invalid("this Marram did not issue it")
    claims = msgspec.json.decode(payload, type=Claims)
    if claims.expires <= now():
        message = "Your authorization token has expired. Reauthenticate and try again."
        raise AwsError("ExpiredToken", message)
    if claims.caller.session_name is None:
        key = tx.get(AccessKey, claims.caller.access_key_id)
        if key is None or not key.active:
            raise _invalid(f"the access key {claims.caller.access_key_id} is inactive or deleted")
    return claims.caller


def _invalid(cause: str) -> AwsError:
    return AwsError("InvalidClientTokenId", f"Your authorization token is invalid: {cause}.")
