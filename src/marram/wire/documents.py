"""Reads and writes the bodies of the json and rest-json protocols."""

from itertools import count
from typing import Any

import msgspec

from marram.wire.errors import AwsError
from marram.wire.model import Shape
from marram.wire.scalars import (
    MAX_DEPTH,
    child,
    read_scalar,
    too_deep,
    unknown_parameter,
    write_scalar,
    wrong_type,
)
from marram.wire.settled import Settled
from marram.wire.sigv4 import MAX_PARAMETERS

JSON_TYPES: dict[str, tuple[type, ...]] = {
    "structure": (dict,),
    "map": (dict,),
    "list": (list,),
    "string": (str,),
    "blob": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "long": (int,),
    "float": (int, float),
    "double": (int, float),
    "timestamp": (int, float, str),
}
AS_THEY_ARE = JSON_TYPES.keys() - {"structure", "map", "list", "timestamp", "blob"}


def read_json(shape: Shape, body: bytes) -> dict[str, Any]:
    """The members of `shape` that travel in the body."""
    if not body:
        return {}
    try:
        document = msgspec.json.decode(body, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        message = f"The body is not a JSON object in UTF-8: {error}."
        raise AwsError("SerializationException", message) from None
    except RecursionError:
        raise too_deep() from None
    return _Reader().structure(shape, document, "", 0)


def write_json(shape: Shape, value: dict[str, Any]) -> bytes:
    return msgspec.json.encode(_plain(shape, value))


class _Reader:
    def __init__(self) -> None:
        self._values = count(1)

    def structure(self, shape: Shape, value: Any, path: str, depth: int) -> dict[str, Any]:
        names = {
            m.location_name or name: name for name, m in shape.members.items() if not m.location
        }
        if unknown := value.keys() - names:
            raise unknown_parameter(child(path, min(unknown)))
        return {
            names[key]: self.any(shape.members[names[key]].shape, item, child(path, key), depth + 1)
            for key, item in value.items()
            if item is not None
        }

    def any(self, shape: Shape, value: Any, path: str, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise too_deep()
        if next(self._values) > MAX_PARAMETERS:
            message = f"A request may have at most {MAX_PARAMETERS} parameters."
            raise AwsError("ValidationError", message)
        if type(value) not in JSON_TYPES[shape.type]:
            raise wrong_type(shape, value, path)
        match shape.type:
            case "structure":
                return self.structure(shape, value, path, depth)
            case "list":
                return [
                    self.any(shape.item.shape, item, child(path, number), depth + 1)
                    for number, item in enumerate(value, 1)
                ]
            case "map":
                return {
                    key: self.any(shape.item.shape, item, child(path, key), depth + 1)
                    for key, item in value.items()
                }
            case _:
                return read_scalar(shape, str(value), path)


def _encoded(shape: Shape, value: dict[str, Any]) -> msgspec.Raw:
    return msgspec.Raw(write_json(shape, dict(value)))


def _plain(shape: Shape, value: Any) -> Any:
    match shape.type:
        case "structure" if type(value) is Settled:
            return value.written(shape, _encoded)
        case "structure":
            members, plain = shape.members, {}
            for name, item in value.items():
                if item is not None:
                    inner = (member := members[name]).shape
                    plain[member.location_name or name] = (
                        item if inner.type in AS_THEY_ARE else _plain(inner, item)
                    )
            return plain
        case "list":
            return [_plain(shape.item.shape, item) for item in value]
        case "map":
            return {key: _plain(shape.item.shape, item) for key, item in value.items()}
        case "timestamp":
            return value.replace(microsecond=value.microsecond // 1000 * 1000).timestamp()
        case "blob":
            return write_scalar(shape, value)
        case _:
            return value
