"""The policies that users and roles have."""

from collections.abc import Iterator

from marram.cloud.iam.aws_managed import AWS_MANAGED
from marram.cloud.iam.records import Identity, Policy
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError


def find_policy(tx: Transaction, account: str, arn: str) -> Policy | None:
    return AWS_MANAGED.get(arn) or tx.find(Policy, account=account, arn=arn)


def require_policy(tx: Transaction, account: str, arn: str) -> Policy:
    if policy := find_policy(tx, account, arn):
        return policy
    message = f"Policy {arn} does not exist."
    if arn.startswith("arn:aws:iam::aws:"):
        message += " `aws iam list-policies --scope AWS` lists those of AWS's that Marram has."
    raise AwsError("NoSuchEntity", message, 404)


def documents_of(tx: Transaction, identity: Identity) -> Iterator[tuple[str, str]]:
    """The name or ARN, and the text, of each policy that is in force for an identity."""
    yield from identity.inline_policies.items()
    for arn in identity.policy_arns:
        yield arn, require_policy(tx, identity.account, arn).document
