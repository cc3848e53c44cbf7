"""Long lists, a page at a time. Where a page starts is in its address, so it stays live."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from marram.web.console.refusals import Refusal
from marram.web.console.visits import Visit

PAGE_SIZE = 25

Fetch = Callable[[str], tuple[Sequence[Any], str | None]]
"""From an operation's token, empty at first, to its rows and its next token."""


@dataclass(frozen=True)
class Listing:
    rows: list[Any]
    first: str | None
    """The first page's address, unless this is it."""
    next: str | None


def fetched(visit: Visit, fetch: Fetch, key: str = "from", size: int = PAGE_SIZE) -> Listing:
    """An answer may be longer than a page, since EC2 counts launches and not instances."""
    place = visit.query.get(key, "")
    skipped, _, token = (place or "0").partition(".")
    if not (skipped.isdecimal() and len(skipped) < 10):
        raise Refusal("ValidationError", "The address names no page of this list.")
    rows, next_token = fetch(token)
    start, end = int(skipped), int(skipped) + size
    following = f"{end}.{token}" if end < len(rows) else next_token and f"0.{next_token}"
    others = {name: value for name, value in visit.query.items() if name != key}
    return Listing(
        list(rows[start:end]),
        f"?{urlencode(others)}" if place else None,
        following and f"?{urlencode(others | {key: following})}",
    )


def sliced(visit: Visit, rows: Sequence[Any], key: str = "from", size: int = PAGE_SIZE) -> Listing:
    """For rows that had to be read whole, to put them in order."""
    return fetched(visit, lambda _: (rows, None), key, size)
