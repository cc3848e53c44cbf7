"""The policies that users and roles have."""

from collections.abc import Iterable

from marram.cloud.iam.aws_managed import AWS_MANAGED
from marram.cloud.iam.records import Actor, Group, Identity, Policy, User
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

NamedDocument = tuple[str, str]
"""A policy's name or ARN, and its text."""


def find_policy(tx: Transaction, account: str, arn: str) -> Policy | None:
    return AWS_MANAGED.get(arn) or tx.find(Policy, account=account, arn=arn)


def require_policy(tx: Transaction, account: str, arn: str) -> Policy:
    if policy := find_policy(tx, account, arn):
        return policy
    message = f"Policy {arn} does not exist."
    if arn.startswith("arn:aws:iam::aws:"):
        message += " `aws iam list-policies --scope AWS` lists those of AWS's that Marram has."
    raise AwsError("NoSuchEntity", message, 404)


def documents_of(tx: Transaction, actor: Actor) -> list[NamedDocument]:
    """Its own policies, and its groups'."""
    holders: list[Identity] = [actor]
    if isinstance(actor, User):
        holders += (tx.require(Group, id) for id in actor.group_ids)
    documents: list[NamedDocument] = []
    for holder in holders:
        documents += holder.inline_policies.items()
        documents += managed_documents(tx, actor.account, holder.policy_arns)
    return documents


def managed_documents(tx: Transaction, account: str, arns: Iterable[str]) -> list[NamedDocument]:
    """A session can outlast a policy that it names, which then allows nothing."""
    return [(arn, policy.document) for arn in arns if (policy := find_policy(tx, account, arn))]
