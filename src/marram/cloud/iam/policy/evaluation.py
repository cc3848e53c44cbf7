"""What one policy says of one request."""

from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto

from marram.cloud.iam.policy.documents import EVERYONE, Document, Principal, Statement
from marram.cloud.iam.policy.variables import Context, Template
from marram.cloud.wildcards import matches


class Decision(Enum):
    ALLOW = auto()
    EXPLICIT_DENY = auto()
    IMPLICIT_DENY = auto()


class Request:
    """Case counts in resources and values, but not in actions or the names of keys."""

    def __init__(
        self, action: str, resource: str, context: Context, principals: Iterable[Principal] = ()
    ) -> None:
        self.action = action.lower()
        self.resource = resource
        self.principals = {EVERYONE, *principals}
        self.context: defaultdict[str, list[str]] = defaultdict(list)
        for key, values in context.items():
            self.context[key.lower()] += values


def evaluate(document: Document, request: Request) -> Decision:
    decision = Decision.IMPLICIT_DENY
    for statement in document:
        if _applies(statement, request):
            if not statement.allows:
                return Decision.EXPLICIT_DENY
            decision = Decision.ALLOW
    return decision


def _applies(statement: Statement, request: Request) -> bool:
    def matches_resource(template: Template) -> bool:
        return template.matches(request.resource, request.context)

    return (
        statement.actions.includes(lambda pattern: matches(pattern, request.action))
        and (statement.resources is None or statement.resources.includes(matches_resource))
        and (statement.principals is None or bool(statement.principals & request.principals))
        and all(condition.holds(request.context) for condition in statement.conditions)
    )
