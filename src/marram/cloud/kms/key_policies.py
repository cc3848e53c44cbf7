"""A key's own policy, without which nobody may use the key, whatever IAM allows."""

import json

from marram.cloud.iam.authorization import ResourcePolicy, authorize_by_resource
from marram.cloud.iam.callers import Caller
from marram.cloud.iam.entities import actor_by_arn
from marram.cloud.iam.policy.documents import account_principal
from marram.cloud.iam.policy.resource_policies import parse_resource_policy
from marram.cloud.iam.policy.syntax import MalformedPolicy
from marram.cloud.iam.policy.variables import Context
from marram.cloud.kms.records import Key
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

MAX_POLICY_BYTES = 32768


def default_policy(account: str) -> str:
    statement = {
        "Sid": "Enable IAM User Permissions",
        "Effect": "Allow",
        "Principal": dict([account_principal(account)]),
        "Action": "kms:*",
        "Resource": "*",
    }
    policy = {"Version": "2012-10-17", "Id": "key-default-1", "Statement": [statement]}
    return json.dumps(policy, indent=2)


def malformed(cause: str) -> AwsError:
    return AwsError("MalformedPolicyDocumentException", cause)


def check_policy(tx: Transaction, account: str, text: str) -> None:
    if (size := len(text.encode())) > MAX_POLICY_BYTES:
        message = f"The key policy has {size} bytes, and the limit is {MAX_POLICY_BYTES}."
        raise AwsError("LimitExceededException", message)
    try:
        document = parse_resource_policy(text)
    except MalformedPolicy as error:
        raise malformed(error.message) from None
    for statement in document:
        for _, name in statement.principals or ():
            if _is_missing(tx, account, name):
                raise malformed(
                    "Policy contains a statement with one or more invalid principals: "
                    f"{name} does not exist."
                )


def authorize_key(tx: Transaction, caller: Caller, key: Key, action: str, context: Context) -> None:
    names = caller.arn, caller.principal_arn
    policy = ResourcePolicy(
        "resource-based policy", parse_resource_policy(key.policy), key.arn, key.account, *names
    )
    authorize_by_resource(tx, caller, policy, action, context)


def _is_missing(tx: Transaction, account: str, name: str) -> bool:
    """Policies made for AWS name other accounts, and roles that AWS makes by itself."""
    own = f"arn:aws:iam::{account}:"
    if not name.startswith(own) or name.startswith((f"{own}root", f"{own}role/aws-service-role/")):
        return False
    return actor_by_arn(tx, name) is None
