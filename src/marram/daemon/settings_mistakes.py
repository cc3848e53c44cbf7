"""Puts msgspec's refusal of a setting into a user's words. No value inside a table is shown."""

import re
from difflib import get_close_matches
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Any

from msgspec import inspect

from marram.daemon.settings_file import KeyPath
from marram.wire.errors import printable, shown

_CUSTOM = {
    Path: "a path, in quotes",
    IPv4Address: 'an IPv4 address, such as "192.168.1.10"',
    IPv4Network: 'an IPv4 range with no host bits set, such as "100.100.0.0/20"',
}


def explain(schema: type, name: str, value: Any, complaint: str) -> tuple[KeyPath, str]:
    """Where the mistake is, and a message. A table of free keys must have only one entry."""
    cause, _, place = complaint.partition(" - at `")
    path: list[str | int] = []
    for key, index, entry in re.findall(r"\.(\w+)|\[(\d+)\]|(\[\.\.\.\])", place):
        path.append(next(iter(value)) if entry else key or int(index))
    top = inspect.type_info(schema)
    kind, is_table = _type_at(top, path), isinstance(value, dict)
    subject = name if is_table or "@" in repr(value) else f"{name} = {shown(value)}"
    invalid = f"{subject} is not valid."

    if found := re.match(r"Object missing required field `(\w+)`", cause):
        return path, f"{invalid} It needs {found[1]}."
    if found := re.match(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        unknown = f"unknown field `{printable(found[1][:80])}`."
        advice = _suggestion(found[1], _fields(kind))
        if not path:
            return [name], f"{unknown}{advice}"
        path.append(found[1])
        return path, f"{invalid} It has the {unknown}{_misplaced(top, path) or advice}"
    if place.startswith("key") and isinstance(kind, inspect.DictType):
        key = next(iter(value))
        path.append(key)
        rule = f"Its key {shown(key)} must be {_expected(kind.key_type)}."
    else:
        rule = f"{_dotted(path) if path[1:] else 'It'} must be {_expected(kind)}."
    if path[1:] and isinstance(_type_at(top, [name]), inspect.DictType):
        is_nested = isinstance(value[path[1]], dict)
        rule += " A key with a dot goes in quotes." if is_nested else _misplaced(top, path)
    return path, f"{invalid} {rule}"


def _suggestion(key: str, known: list[str]) -> str:
    close = get_close_matches(key.lower().removeprefix("marram_"), known, 1)
    return f" Did you mean `{close[0]}`?" if close else ""


def _misplaced(top: inspect.Type, path: KeyPath) -> str:
    """All that follows a table's heading is in that table."""
    return f" Other settings go above [{path[0]}]." if path[1:] and path[1] in _fields(top) else ""


def _dotted(path: KeyPath) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{printable(step)}" for step in path)
    return "".join(steps).removeprefix(".")


def _options(kind: inspect.Type) -> list[inspect.Type]:
    types = kind.types if isinstance(kind, inspect.UnionType) else [kind]
    return [each for each in types if not isinstance(each, inspect.NoneType)]


def _fields(kind: inspect.Type) -> list[str]:
    structs = (each for each in _options(kind) if isinstance(each, inspect.StructType))
    return [field.name for struct in structs for field in struct.fields]


def _type_at(kind: inspect.Type, path: KeyPath) -> inspect.Type:
    for step in path:
        for option in _options(kind):
            match option:
                case inspect.StructType(fields=fields):
                    kind = next(field.type for field in fields if field.name == step)
                case inspect.DictType(value_type=inner) | inspect.VarTupleType(item_type=inner):
                    kind = inner
    return kind


def _expected(kind: inspect.Type) -> str:
    match kind:
        case inspect.Metadata(extra_json_schema={"description": str(description)}):
            return description
        case inspect.UnionType():
            return ", or ".join(map(_expected, _options(kind)))
        case inspect.LiteralType(values=values):
            return " or ".join(f'"{value}"' for value in values)
        case inspect.IntType() | inspect.FloatType():
            bounds = {"above": kind.gt, "at least": kind.ge, "at most": kind.le}
            limits = " and ".join(f"{word} {n:g}" for word, n in bounds.items() if n is not None)
            return f"a {'whole ' * isinstance(kind, inspect.IntType)}number, {limits}"
        case inspect.BoolType():
            return "true or false"
        case inspect.VarTupleType(item_type=item):
            return f"a list in brackets, where each item is {_expected(item)}"
        case inspect.DictType() | inspect.StructType():
            return "a table"
        case inspect.CustomType(cls=cls):
            return _CUSTOM[cls]
    return "text, in quotes"
