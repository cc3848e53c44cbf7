"""Filters for Describe calls. An item must pass every filter, by any one of its values."""

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any, TypeVar

from marram.api.ec2.kinds import Kind
from marram.api.ec2.parameters import Request
from marram.api.operation import Call
from marram.cloud.record import Record
from marram.cloud.transaction import Transaction
from marram.cloud.wildcards import any_of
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

_OF_EVERY_RECORD: Filters[Record] = {
    "owner-id": "account",
    "tag-key": lambda tx, record: record.tags.keys(),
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
    found = kind.get_each(call, ids) if ids else kind.all(call)
    by_tag = {name: _tag_reader(name.removeprefix("tag:")) for name in tag_filter_names(request)}
    return filtered(call, request, found, {**_OF_EVERY_RECORD, **by_tag, **filters})


def filtered(call: Call, request: Request, items: Iterable[T], filters: Filters[T]) -> list[T]:
    wanted = [(f.get("Name", ""), f.get("Values", [])) for f in request.get("Filters", [])]
    _check_limits([values for _, values in wanted])
    tests = [(reader_named(name, filters), _test_for(values)) for name, values in wanted]
    return [item for item in items if all(passes(read(call.tx, item)) for read, passes in tests)]


def tag_filter_names(request: Request) -> list[str]:
    names = (filter.get("Name", "") for filter in request.get("Filters", []))
    return [name for name in names if name.startswith("tag:")]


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
        if isinstance(value, bool):
            return flag_matches(str(value).lower())
        if isinstance(value, Iterable) and not isinstance(value, str):
            return any(map(passes, value))
        return value is not None and text_matches(str(value))

    return passes


def _check_limits(filters: list[list[str]]) -> None:
    values = [value for values in filters for value in values]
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
