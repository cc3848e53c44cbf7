"""Who owns which fields of an object, as server-side apply records it."""

import copy
import json
from collections.abc import Collection
from typing import Any

from marram.kube.objects import FIELD_MANAGER, Object


def without_foreign_fields(wanted: Object, live: Object) -> Object:
    """`wanted`, less every field that someone else has set in `live`."""
    trimmed = copy.deepcopy(wanted)
    for entry in live["metadata"].get("managedFields", ()):
        if (entry["manager"], entry["operation"]) != (FIELD_MANAGER, "Apply"):
            _drop(trimmed, entry["fieldsV1"])
    return trimmed


def is_item(item: Any, key: Any) -> bool:
    """Whether a field set's `k:KEYS` or `v:VALUE` names this item of a list."""
    if isinstance(item, dict) and isinstance(key, dict):
        # A key that the item lacks, such as a port's protocol, has its default.
        return all(item.get(field, part) == part for field, part in key.items())
    return bool(item == key)


def _drop(value: Any, owned: Object, keys: Collection[str] = ()) -> None:
    """`owned` has `f:NAME` for a field and `k:KEYS` for an item of a list. A leaf is empty."""
    for step, inner in owned.items():
        kind, _, name = step.partition(":")
        if kind == "f" and isinstance(value, dict) and name in value and name not in keys:
            if inner:
                _drop(value[name], inner)
            else:
                del value[name]
        elif kind == "k" and isinstance(value, list):
            key = json.loads(name)
            for item in value:
                if is_item(item, key):
                    _drop(item, inner, key)
