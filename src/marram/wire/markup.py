"""Writes XML that is well-formed whatever text it holds."""

import re
from typing import Any

from marram.wire.model import Shape
from marram.wire.scalars import write_scalar
from marram.wire.settled import Settled

# A parser turns a bare carriage return into a line feed.
ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}
SPECIAL = re.compile(r"[&<>\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


def document(root: str, content: str, namespace: str = "") -> bytes:
    xmlns = f' xmlns="{namespace}"' if namespace else ""
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<{root}{xmlns}>{content}</{root}>'.encode()


def element(name: str, content: str) -> str:
    return f"<{name}>{content}</{name}>"


def escaped(text: str) -> str:
    """XML has no way to write most control characters, so they become U+FFFD."""
    return SPECIAL.sub(_escape, text)


def _escape(found: re.Match[str]) -> str:
    return ESCAPES.get(found[0], "\ufffd")


def write_xml(shape: Shape, value: Any) -> str:
    match shape.type:
        case "structure" if type(value) is Settled:
            return value.written(shape, _structure)
        case "structure":
            return _structure(shape, value)
        case "list":
            name, inner = shape.item.location_name or "member", shape.item.shape
            return "".join([f"<{name}>{write_xml(inner, item)}</{name}>" for item in value])
        case "map":
            entries = (_structure(shape.entry, {"key": k, "value": v}) for k, v in value.items())
            return "".join(element("entry", entry) for entry in entries)
        case _:
            return escaped(write_scalar(shape, value))


def _structure(shape: Shape, value: dict[str, Any]) -> str:
    members, parts = shape.members, []
    for name, item in value.items():
        if item is not None:
            member = members[name]
            tag, inner = member.location_name or name, member.shape
            text = escaped(str(item)) if inner.type == "string" else write_xml(inner, item)
            parts.append(f"<{tag}>{text}</{tag}>")
    return "".join(parts)
