"""The permission to hand a role to a service."""

from marram.api.operation import Access


def passing_role(role_arn: str, service: str) -> Access:
    return Access(role_arn, {"iam:PassedToService": [service]}, "iam:PassRole")
