"""Holds a request to its model: required members, enums, ranges, lengths and patterns."""

from typing import Any

from marram.wire.errors import AwsError, shown
from marram.wire.model import Member, Shape
from marram.wire.patterns import matches
from marram.wire.scalars import child

OPEN_ENUMS = {"InstanceType"}
"""Shapes whose lists lag behind the service, so that the handler judges the value."""

CLEARED_BY_EMPTY = {"serviceAccountRoleArn"}
"""Members that clients empty to remove them, although the model gives them a least length."""

LISTED_ENUM_VALUES = 20


def check_constraints(member: Member, value: Any, path: str = "") -> None:
    shape = member.shape
    if cause := _size_fault(shape, value) or _text_fault(member, value):
        quoted = "" if shape.sensitive or shape.type in ("list", "map") else f"{shown(value)} "
        message = f"Value {quoted}at '{path}' failed to satisfy constraint: Member must {cause}."
        raise AwsError("ValidationError", message)
    match shape.type:
        case "structure":
            for name in shape.required:
                if name not in value:
                    message = f"The request must contain the parameter {child(path, name)}."
                    raise AwsError("MissingParameter", message)
            for name, item in value.items():
                if item == "" and name in CLEARED_BY_EMPTY:
                    continue
                # Clients send an empty map for "none", whatever least size the model gives it.
                if item != {} or name in shape.required or shape.members[name].shape.type != "map":
                    check_constraints(shape.members[name], item, child(path, name))
        case "list":
            for number, item in enumerate(value, 1):
                check_constraints(shape.item, item, child(path, number))
        case "map":
            assert shape.key
            for key, item in value.items():
                check_constraints(shape.key, key, path)
                check_constraints(shape.item, item, child(path, key))


def _size_fault(shape: Shape, value: Any) -> str | None:
    if shape.min is None and shape.max is None:
        return None
    measure, size = ("value", value) if isinstance(value, int | float) else ("length", len(value))
    if shape.min is not None and size < shape.min:
        return f"have {measure} greater than or equal to {shape.min}"
    if shape.max is not None and size > shape.max:
        return f"have {measure} less than or equal to {shape.max}"
    return None


def _text_fault(member: Member, value: Any) -> str | None:
    shape = member.shape
    if shape.enum and value not in shape.enum and member.shape_name not in OPEN_ENUMS:
        if len(shape.enum) > LISTED_ENUM_VALUES:
            return f"be a known {member.shape_name}"
        return f"satisfy enum value set: [{', '.join(shape.enum)}]"
    if shape.pattern and isinstance(value, str) and not matches(shape.pattern, value):
        return f"satisfy regular expression pattern: {shape.pattern}"
    return None
