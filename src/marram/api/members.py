"""Accepted means in effect: a member that an operation does not declare is refused by name."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import Any

from marram.api.idempotency import token_member
from marram.api.operation import Operation, Shape
from marram.api.paging import paging_members
from marram.wire import model
from marram.wire.errors import AwsError
from marram.wire.scalars import child


def refuse_unhonoured(operation: Operation, request: Shape) -> None:
    declared = _declared(operation)
    if request.keys() <= declared:
        return
    paths = _unhonoured(operation.model.input.shape, request, "", declared, operation.defaults)
    if names := ", ".join(dict.fromkeys(paths)):
        raise AwsError(
            "UnsupportedParameter",
            f"Marram does not support {names} in {operation.service}:{operation.name}.",
        )


@cache
def _declared(operation: Operation) -> set[str | None]:
    shared = {"DryRun", token_member(operation.model), *paging_members(operation)}
    return shared | operation.honours | operation.recorded


def _unhonoured(
    shape: model.Shape,
    value: Any,
    path: str,
    declared: Collection[str | None],
    defaults: Mapping[str, object],
) -> Iterator[str]:
    # False asks for nothing, unless AWS's default is known to be something else.
    default = defaults.get(path, False)
    if path in declared or (type(value) is type(default) and value == default):
        return
    if shape.type == "structure":
        for name, item in value.items():
            member = shape.members[name]
            yield from _unhonoured(member.shape, item, child(path, name), declared, defaults)
    elif shape.type == "list" and shape.item.shape.type == "structure":
        for item in value:
            yield from _unhonoured(shape.item.shape, item, path, declared, defaults)
    elif value not in ("", b"", [], {}):
        yield path
