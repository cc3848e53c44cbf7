"""Cuts a result into pages. A token names the last key given out, so a deletion skips nothing."""

import base64
import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

from marram.api.operation import Operation, Shape
from marram.wire.errors import AwsError, shown

DEFAULT_PAGE_SIZES = {"iam": 100, "eks": 100}
"""Other services answer with everything, unless they are asked for less."""

KEY_BYTES = 192
CHECK_BYTES = 6


class Deferred(NamedTuple):
    """Stands in a result for an item that is costly to make, and is made only if it is given."""

    key: str
    make: Callable[[], Shape]


class _Row(NamedTuple):
    position: bytes
    member: str
    item: Any


def paging_members(operation: Operation) -> set[str | None]:
    paginator = operation.paginator
    return {paginator.input_token, paginator.limit_key} if paginator else set()


def page(operation: Operation, request: Shape, result: Shape) -> Shape:
    paginator = operation.paginator
    if paginator is None:
        return result
    size = request.get(paginator.limit_key or "", DEFAULT_PAGE_SIZES.get(operation.service))
    if size == operation.defaults.get(paginator.limit_key or ""):
        size = None
    if size is not None and size < 1:
        raise AwsError("ValidationError", f"{paginator.limit_key} is {size}, and must be positive.")
    members = paginator.paged_members
    rows = [
        _Row(_position(operation, item), member, item)
        for member in members
        for item in result.get(member) or ()
    ]
    if token := request.get(paginator.input_token):
        after = _read_token(operation, token)
        rows = [row for row in rows if row.position > after]
    given = sorted(rows, key=lambda row: row.position)[:size]
    more = len(given) < len(rows)
    result = result | {name: [_made(r.item) for r in given if r.member == name] for name in members}
    if more:
        result[paginator.output_token] = _token(operation, given[-1].position)
    if paginator.more_results:
        result[paginator.more_results] = more
    return result


def _made(item: Any) -> Any:
    return item.make() if isinstance(item, Deferred) else item


def _key(operation: Operation, item: Any) -> Any:
    if isinstance(item, Deferred):
        return item.key
    page_key = operation.page_key
    return item if page_key is None else page_key(item) if callable(page_key) else item[page_key]


def _position(operation: Operation, item: Any) -> bytes:
    position: bytes = _key(operation, item).encode()
    # IAM allows a Marker only 320 characters, which is fewer than an ARN can have.
    return position if len(position) < KEY_BYTES else position[:KEY_BYTES] + _check(position)


def _token(operation: Operation, position: bytes) -> str:
    return base64.b64encode(_check(operation.name.encode() + position) + position).decode()


def _read_token(operation: Operation, token: str) -> bytes:
    try:
        position = base64.b64decode(token)[CHECK_BYTES:]
    except ValueError:
        position = b""
    if token != _token(operation, position):
        message = f"The paging token {shown(token)} did not come from {operation.name}."
        raise AwsError("InvalidPaginationToken", message)
    return position


def _check(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:CHECK_BYTES]
