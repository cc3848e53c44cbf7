"""The `health` member, which clusters and node groups share."""

from collections.abc import Iterable

from marram.api.operation import Shape
from marram.cloud.eks.records import Issue


def health_shape(issues: Iterable[Issue]) -> Shape:
    return {
        "issues": [
            {"code": issue.code, "message": issue.message, "resourceIds": list(issue.resource_ids)}
            for issue in issues
        ]
    }
