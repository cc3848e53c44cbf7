"""Filters for Describe calls. An item must pass every filter, by any one of its values."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import Any, Generic, TypeVar

import msgspec

from marram.api.ec2.kinds import Kind
from marram.api.ec2.parameters import Request
from marram.api.operation import Call
from marram.cloud.record import Record
from marram.cloud.transaction import Transaction, oldest_first
from marram.cloud.wildcards import any_of, is_literal
from marram.wire.errors import AwsError

MAX_FILTERS = 50
MAX_VALUES = 200
MAX_VALUE_LENGTH = 256

T = TypeVar("T")
R = TypeVar("R", bound=Record)

Reader = Callable[[Transaction, T], object]
"""Gives an item's value for a filter: one, None, or several."""
Filters = Mapping[str, str | Reader[T]]
"""By filter name: the name of the item's attribute, or a reader."""

Wanted = list[tuple[str, list[str]]]
"""Each filter's name and values."""


@dataclass(frozen=True)
class Indexed(Generic[T]):
    """A reader whose values an index has, so that a call need not look at every record."""

    read: Reader[T]
    fields: tuple[str, ...]
    """Every item that passes has the value in one of these."""
    through: type[Record] | None = None
    """Or else a record of this kind has, which is attached to the item."""

    def __call__(self, tx: Transaction, item: T) -> object:
        return self.read(tx, item)


_OF_EVERY_RECORD: Filters[Record] = {
    "owner-id": "account",
    "tag-key": "tag_keys",
    "tag-value": lambda tx, record: record.tags.values(),
}


def always(value: object) -> Reader[object]:
    return lambda tx, item: value


def member(*path: str) -> Reader[Any]:
    """Reads a shape. For catalogues, whose items are not records."""

    def read(tx: Transaction, value: Any) -> object:
        for name in path:
            value = value[name]
        return value

    return read


def described(
    call: Call, request: Request, kind: Kind[R], ids_member: str, filters: Filters[R]
) -> list[R]:
    """The records that a Describe call asks for, by ids and by filters, its tags among them."""
    ids = request.get(ids_member)
    by_tag = {name: _tag_reader(name.removeprefix("tag:")) for name in tag_filter_names(request)}
    readers = {**_OF_EVERY_RECORD, **by_tag, **filters}
    found = kind.get_each(call, ids) if ids else candidates(call, request, kind, readers)
    return filtered(call, request, found, readers)


def candidates(call: Call, request: Request, kind: Kind[R], filters: Filters[Any]) -> list[R]:
    """The records that may pass, oldest first: those of the filter that an index narrows most."""
    tx, searches = call.tx, list(_searches(kind.record, _wanted(request), filters))
    if not searches:
        return kind.all(call)
    narrowest = min(searches, key=lambda search: sum(tx.count_stored(*each) for each in search))
    found: dict[str, R] = {}
    for searched, field, term in narrowest:
        for hit in tx.all(searched, **{field: term}):
            holder = getattr(hit, "attached_to", None)
            record = hit if isinstance(hit, kind.record) else tx.if_kind(kind.record, holder)
            if record and (record.account, record.region) == (call.account, call.region):
                found[record.id] = record
    return oldest_first(found.values())


def filtered(call: Call, request: Request, items: Iterable[T], filters: Filters[T]) -> list[T]:
    tests = [(reader_named(name, filters), _test_for(values)) for name, values in _wanted(request)]
    passing = list(items)
    for read, passes in tests:
        passing = [item for item in passing if passes(read(call.tx, item))]
    return passing


def tag_filter_names(request: Request) -> list[str]:
    names = (filter.get("Name", "") for filter in request.get("Filters", []))
    return [name for name in names if name.startswith("tag:")]


def indexed_fields(kind: type[Record], reader: str | Reader[Any] | None) -> tuple[str, ...]:
    """Those whose indexes have all of a filter's values."""
    if isinstance(reader, Indexed):
        return reader.fields
    return (reader,) if isinstance(reader, str) and reader in _text_fields(kind) else ()


@cache
def _text_fields(kind: type[Record]) -> set[str]:
    texts = (str, str | None, tuple[str, ...])
    return {"tag_keys", *(each.name for each in msgspec.structs.fields(kind) if each.type in texts)}


def _searches(
    kind: type[Record], wanted: Wanted, filters: Filters[Any]
) -> Iterator[list[tuple[type[Record], str, Hashable]]]:
    """For each filter that indexes can answer, the entries to look under."""
    for name, values in wanted:
        if not all(map(is_literal, values)):
            continue
        reader = filters.get(name)
        if name.startswith("tag:"):
            yield [(kind, "tag_pairs", (name.removeprefix("tag:"), value)) for value in values]
        elif fields := indexed_fields(kind, reader):
            searched = (isinstance(reader, Indexed) and reader.through) or kind
            yield [(searched, field, value) for field in fields for value in values]


def _tag_reader(key: str) -> Reader[Record]:
    return lambda tx, record: record.tags.get(key)


def reader_named(name: str, filters: Filters[T]) -> Reader[T]:
    if name not in filters:
        raise AwsError(
            "InvalidParameterValue",
            f"The filter '{name}' is invalid. This call has: {', '.join(sorted(filters))}.",
        )
    reader = filters[name]
    if isinstance(reader, str):
        attribute = attrgetter(reader)
        return lambda tx, item: attribute(item)
    return reader


def _test_for(patterns: list[str]) -> Callable[[object], bool]:
    text_matches, flag_matches = any_of(patterns), any_of(map(str.lower, patterns))

    def passes(value: object) -> bool:
        if isinstance(value, str):
            return text_matches(value)
        if isinstance(value, bool):
            return flag_matches(str(value).lower())
        if isinstance(value, Iterable):
            return any(map(passes, value))
        return value is not None and text_matches(str(value))

    return passes


def _wanted(request: Request) -> Wanted:
    filters = [(f.get("Name", ""), f.get("Values", [])) for f in request.get("Filters", [])]
    values = [value for _, values in filters for value in values]
    if (
        len(filters) > MAX_FILTERS
        or len(values) > MAX_VALUES
        or any(len(value) > MAX_VALUE_LENGTH for value in values)
    ):
        raise AwsError(
            "FilterLimitExceeded",
            f"A request may have {MAX_FILTERS} filters and {MAX_VALUES} values in all, "
            f"of up to {MAX_VALUE_LENGTH} characters each.",
        )
    return filters
