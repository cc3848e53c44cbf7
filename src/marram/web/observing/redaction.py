"""What may be shown of a request, an answer or a record. When in doubt, a value is hidden."""

import re
from functools import lru_cache
from typing import Any

import msgspec

from marram.cloud.record import Record
from marram.wire.model import Shape

HIDDEN = "HIDDEN_DUE_TO_SECURITY_REASONS"
"""CloudTrail's own word."""
MAX_TEXT = 8192
MAX_ITEMS = 100

SECRET_NAME = re.compile(
    r"secret|password|passphrase|plaintext|userdata|configurationvalues|logevents"
    r"|(private|ca|session|store|backup|serviceaccount)key$|tokencode"
    r"|(?<!client)(?<!request)(?<!idempotency)(?<!http)tokens?$"
)
FREE_FORM_FIELDS = {"data", "values", "params", "defaults", "schema", "manifest"}
"""Records keep users' documents under these, and a document may hold anything."""
PUBLIC_FIELDS = {*Record.__struct_fields__, "name"}
"""With its flags, all that is shown of a kind that is encrypted at rest."""


class Redactor:
    def __init__(self) -> None:
        self.hid_something = False

    def members(self, shape: Shape | None, value: Any, name: str = "") -> Any:
        """Parameters as CloudTrail has them, with a small first letter in each member's name."""
        # Marram's own actions have no model to say what is sensitive.
        sensitive = shape.sensitive if shape else name.endswith("key")
        if sensitive or isinstance(value, bytes) or _is_secret(name):
            self.hid_something = True
            return HIDDEN
        if isinstance(value, list | tuple):
            item = shape.item.shape if shape else None
            return _cut([self.members(item, each) for each in value[:MAX_ITEMS]], len(value))
        if isinstance(value, dict) and shape and shape.type == "structure":
            # Most services have tags as pairs, whose value is as secret as their key says.
            named = {"Value": value.get("Key"), "TagValue": value.get("TagKey")}
            return {
                key[:1].lower() + key[1:]: self.members(
                    shape.members[key].shape, item, named.get(key) or key
                )
                for key, item in value.items()
                if item is not None
            }
        if isinstance(value, dict):
            item = shape.item.shape if shape else None
            return {key: self.members(item, each, key) for key, each in value.items()}
        return _scalar(value)


def fields_of(record: Record) -> dict[str, Any]:
    """As JSON can hold them."""
    return {name: shown_field(record, name) for name in record.__struct_fields__}


def shown_field(record: Record, name: str) -> Any:
    value = getattr(record, name)
    if record.secret and name not in PUBLIC_FIELDS and not isinstance(value, bool | None):
        return HIDDEN
    return _field(name, value)


def _field(name: str, value: Any) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, bytes) or name in FREE_FORM_FIELDS or _is_secret(name):
        return HIDDEN if value else None
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    if isinstance(value, dict):
        return {str(key): _field(str(key), item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return _cut([_field("", item) for item in list(value)[:MAX_ITEMS]], len(value))
    return _scalar(msgspec.to_builtins(value))


@lru_cache(maxsize=4096)
def _matches(name: str) -> bool:
    return bool(SECRET_NAME.search(re.sub(r"[^a-z]", "", name.lower())))


def _is_secret(name: str) -> bool:
    return _matches(name[-128:])


def _scalar(value: Any) -> Any:
    return f"{value[:MAX_TEXT]}..." if isinstance(value, str) and len(value) > MAX_TEXT else value


def _cut(items: list[Any], count: int) -> list[Any]:
    return items if count == len(items) else [*items, f"and {count - len(items)} more"]
