"""The JSON under a policy, and the error for a document that breaks the grammar."""

import json
from collections.abc import Collection
from typing import Any

from marram.wire.errors import AwsError

MAX_QUOTED_LENGTH = 200


class MalformedPolicy(AwsError):
    def __init__(self, cause: str) -> None:
        super().__init__("MalformedPolicyDocument", cause, 400)


def load(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_duplicates)
    except RecursionError:
        raise MalformedPolicy("The policy is nested too deeply.") from None
    except ValueError as error:
        raise MalformedPolicy(f"The policy is not valid JSON: {error}.") from None


def quote(value: object) -> str:
    """A part of a document, fit for a message."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    text = json.dumps(value)
    return text if len(text) <= MAX_QUOTED_LENGTH else text[:MAX_QUOTED_LENGTH] + "..."


def members(value: object, what: str, allowed: Collection[str] | None = None) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise MalformedPolicy(f"{what} must be an object, not {quote(value)}.")
    for key in value:
        if allowed is not None and key not in allowed:
            raise MalformedPolicy(f"{what} cannot have {quote(key)}, only {', '.join(allowed)}.")
    return value


def one_or_more(value: object, what: str) -> list[Any]:
    """Wherever the grammar takes a list, it also takes a bare item."""
    if value == []:
        raise MalformedPolicy(f"{what} must not be empty.")
    return value if isinstance(value, list) else [value]


def strings(value: object, what: str) -> list[str]:
    items = one_or_more(value, what)
    for item in items:
        if not isinstance(item, str):
            raise MalformedPolicy(f"{what} takes strings, not {quote(item)}.")
    return items


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise MalformedPolicy(f"The key {quote(key)} appears twice in one object.")
        found[key] = value
    return found
