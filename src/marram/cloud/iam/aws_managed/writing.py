"""A short way to write policies."""

import base64
import hashlib
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from marram.cloud.iam.records import Policy, PolicyVersion

PUBLISHED = datetime(2026, 1, 1, tzinfo=UTC)
PULL = "BatchGetImage GetAuthorizationToken GetDownloadUrlForLayer"


def allow(on: str = "*", when: Mapping[str, Any] | None = None, **services: str) -> dict[str, Any]:
    """A statement that allows the space-separated actions of each service. `_` stands for `-`."""
    actions = [
        f"{service.replace('_', '-')}:{name}"
        for service, names in services.items()
        for name in names.split()
    ]
    statement = {"Effect": "Allow", "Action": actions, "Resource": on}
    return statement | {"Condition": when} if when else statement


def linked_roles_for(*services: str) -> dict[str, Any]:
    names = [f"{service}.amazonaws.com" for service in services]
    return allow(
        iam="CreateServiceLinkedRole", when={"StringEquals": {"iam:AWSServiceName": names}}
    )


def tagging_on(creations: str) -> dict[str, Any]:
    return allow(ec2="CreateTags", when={"StringEquals": {"ec2:CreateAction": creations.split()}})


def policy(name: str, description: str, *statements: dict[str, Any], path: str = "/") -> Policy:
    digest = base64.b32encode(hashlib.sha256(name.encode()).digest()).decode()
    document = json.dumps({"Version": "2012-10-17", "Statement": statements})
    return Policy(
        id=Policy.id_prefix + digest[:17],
        account="aws",
        name=name,
        path=path,
        created=PUBLISHED,
        description=description,
        versions={"v1": PolicyVersion(document=document, created=PUBLISHED)},
    )
