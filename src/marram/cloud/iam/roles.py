"""Roles, as other services see them."""

from marram.cloud.iam.records import Role
from marram.cloud.iam.trust import allows_service
from marram.cloud.transaction import Transaction


def role_by_arn(tx: Transaction, arn: str) -> Role | None:
    """The role of any account that has exactly this ARN, so that it is what policies match."""
    return tx.find(Role, arn=arn)


def trusts_service(role: Role, service: str, source_arn: str | None = None) -> bool:
    """Whether a service may assume the role for the resource `source_arn`, in the same account."""
    context = {"aws:SourceArn": [source_arn] if source_arn else []}
    return allows_service(role, service, "sts:AssumeRole", context)
