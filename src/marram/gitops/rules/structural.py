"""Validates against a CRD's structural schema, as the API server does.

That differs from JSON Schema: nulls are dropped and defaults filled in first, and a field that the
schema does not name is unknown. Formats and CEL rules are not checked.
"""

import json
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

from marram.gitops.data import list_at, mapping_at, text_at, texts_at
from marram.gitops.rules import patterns
from marram.kube.objects import Object

Path = tuple[str | int, ...]

_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", int: "integer"}
_SIZES = {"object": "Properties", "array": "Items", "string": "Length"}
_OF_EVERY_OBJECT = ("apiVersion", "kind", "metadata")


class Misfit(NamedTuple):
    path: Path
    cause: str
    is_unknown: bool = False


def validate(value: Any, schema: Object, path: Path = ()) -> Iterator[Misfit]:
    kind, wanted = _type_of(value), text_at(schema, "type")
    allowed = (
        ("integer", "string") if schema.get("x-kubernetes-int-or-string") else (wanted or kind,)
    )
    if value is None and schema.get("nullable"):
        return
    if kind not in allowed and not (kind == "integer" and wanted == "number"):
        yield Misfit(path, f"is {_shown(value)}, and must be of type {' or '.join(allowed)}")
        return
    yield from (Misfit(path, cause) for cause in _causes(value, kind, schema))
    if isinstance(value, dict):
        yield from _validate_members(value, schema, path)
    elif isinstance(value, list) and (items := mapping_at(schema, "items")):
        for index, each in enumerate(value):
            yield from validate(each, items, (*path, index))


def _validate_members(value: Object, schema: Object, path: Path) -> Iterator[Misfit]:
    known, others = mapping_at(schema, "properties"), schema.get("additionalProperties")
    for name in texts_at(schema, "required"):
        member = mapping_at(known, name)
        is_there = value.get(name) is not None or (name in value and member.get("nullable"))
        if not is_there and "default" not in member:
            yield Misfit((*path, name), "is required")
    is_resource = not path or schema.get("x-kubernetes-embedded-resource")
    is_open = others is True or schema.get("x-kubernetes-preserve-unknown-fields")
    for name, each in value.items():
        if each is None or (is_resource and name in _OF_EVERY_OBJECT):
            continue
        if isinstance(wanted := known.get(name, others), dict):
            yield from validate(each, wanted, (*path, name))
        elif not is_open and (path or name != "status"):
            yield Misfit((*path, name), "is not a known field", is_unknown=True)


def _causes(value: Any, kind: str, schema: Object) -> Iterator[str]:
    if (choices := list_at(schema, "enum")) and value not in choices:
        yield f"is {_shown(value)}, and must be one of {_shown(choices)}"
    pattern = text_at(schema, "pattern")
    if pattern and kind == "string" and patterns.search(pattern, value) is False:
        yield f"is {_shown(value)}, and must match {pattern}"
    for end, words, beyond in (("min", "at least", operator.lt), ("max", "at most", operator.gt)):
        if kind in _SIZES:
            bound = schema.get(end + _SIZES[kind])
            if isinstance(bound, int) and beyond(len(value), bound):
                yield f"has a length of {len(value)}, and must have {words} {bound}"
        elif kind in ("integer", "number") and isinstance(
            bound := schema.get(f"{end}imum"), int | float
        ):
            is_excluded = value == bound and schema.get(f"exclusive{end.title()}imum")
            if beyond(value, bound) or is_excluded:
                yield f"is {value}, and must be {words} {bound}{', exclusive' * bool(is_excluded)}"
    if not schema.keys().isdisjoint(("allOf", "anyOf", "oneOf", "not")):
        yield from _combined_causes(value, schema)


def _combined_causes(value: Any, schema: Object) -> Iterator[str]:
    if isinstance(value, dict):
        known = mapping_at(schema, "properties")
        value = {k: m["default"] for k, m in known.items() if "default" in mapping_at(m)} | value

    def fits(option: Any) -> bool:
        return all(each.is_unknown for each in validate(value, mapping_at(option), ("",)))

    if not all(map(fits, list_at(schema, "allOf"))):
        yield "does not fit all the forms in the schema's allOf"
    if (options := list_at(schema, "anyOf")) and not any(map(fits, options)):
        yield "fits none of the forms in the schema's anyOf"
    if (options := list_at(schema, "oneOf")) and sum(map(fits, options)) != 1:
        yield "does not fit exactly one of the forms in the schema's oneOf"
    if "not" in schema and fits(schema["not"]):
        yield "has a form that the schema forbids"


def _type_of(value: Any) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    return _TYPES.get(type(value), "null")


def _shown(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 120 else f"{text[:117]}..."
