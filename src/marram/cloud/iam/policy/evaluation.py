"""What one policy says of one request."""

from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto
from functools import cached_property, lru_cache

from marram.cloud.iam.policy.documents import EVERYONE, Document, Principal, Statement
from marram.cloud.iam.policy.variables import Context, Template
from marram.cloud.wildcards import matches, tokens_match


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
        self._keys = context

    @cached_property
    def context(self) -> defaultdict[str, list[str]]:
        """Most policies never look at it."""
        context = defaultdict[str, list[str]](list)
        for key, values in self._keys.items():
            context[key.lower()] += values
        return context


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
        if (text := template.without_variables) is not None:
            return matches(text, request.resource)
        pattern = template.pattern(request.context)
        return pattern is not None and tokens_match(pattern, request.resource)

    return (
        _lists(statement.actions.items, request.action) != statement.actions.negated
        and (statement.resources is None or statement.resources.includes(matches_resource))
        and (statement.principals is None or bool(statement.principals & request.principals))
        and all(condition.holds(request.context) for condition in statement.conditions)
    )


@lru_cache(maxsize=4096)
def _lists(patterns: tuple[str, ...], action: str) -> bool:
    return any(matches(pattern, action) for pattern in patterns)
