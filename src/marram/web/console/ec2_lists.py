"""Reads EC2's lists, which may be far too long to read whole at each look."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from marram.api.operation import Shape
from marram.web.console.paging import PAGE_SIZE, Listing, fetched
from marram.web.console.visits import Visit

Filters = Mapping[str, Sequence[str]]


def where(filters: Filters) -> list[Shape]:
    return [{"Name": name, "Values": list(values)} for name, values in filters.items()]


def tag_of(shape: Shape, key: str = "Name") -> str:
    return next((tag["Value"] for tag in shape.get("Tags", ()) if tag["Key"] == key), "")


def searched(visit: Visit, by_prefix: Mapping[str, str], state_filter: str) -> Filters:
    """What the search form asks for: an id, by its prefix, or else a part of a tag's value."""
    filters = {}
    if text := visit.query.get("find", "").strip():
        name = next((name for prefix, name in by_prefix.items() if text.startswith(prefix)), None)
        filters = {name: [f"{text}*"]} if name else {"tag-value": [f"*{text}*"]}
    if state := visit.query.get("state"):
        filters[state_filter] = [state]
    return filters


@dataclass(frozen=True)
class Ec2List:
    operation: str
    member: str
    id: str
    """The member that names a row."""

    def some(self, visit: Visit, filters: list[Shape], token: str = "") -> tuple[list[Shape], str]:
        place = {"NextToken": token} if token else {}
        answer = visit.call("ec2", self.operation, Filters=filters, MaxResults=PAGE_SIZE, **place)
        rows = answer[self.member]
        if self.member == "Reservations":
            rows = [instance for launch in rows for instance in launch["Instances"]]
        return rows, answer.get("NextToken", "")

    def page(self, visit: Visit, filters: Filters, urgent: Iterable[Filters] = ()) -> Listing:
        """The first page also has a page's worth of what passes each of the `urgent` filters."""
        ahead = {
            row[self.id]: row
            for more in urgent
            if all(more.values())
            for row in self.some(visit, where(filters) + where(more))[0][:PAGE_SIZE]
        }
        listing = fetched(visit, lambda token: self.some(visit, where(filters), token))
        rest = [row for row in listing.rows if row[self.id] not in ahead]
        return replace(listing, rows=rest if listing.first else [*ahead.values(), *rest])
