"""Writes XML that is well-formed whatever text it holds."""

import re
from typing import Any

from marram.wire.model import Shape
from marram.wire.scalars import write_scalar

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
    return SPECIAL.sub(lambda found: ESCAPES.get(found[0], "\ufffd"), text)


def write_xml(shape: Shape, value: Any) -> str:
    match shape.type:
        case "structure":
            members = ((name, shape.members[name], item) for name, item in value.items())
            return "".join(
                element(member.location_name or name, write_xml(member.shape, item))
                for name, member, item in members
                if item is not None
            )
        case "list":
            name = shape.item.location_name or "member"
            return "".join(element(name, write_xml(shape.item.shape, item)) for item in value)
        case "map":
            assert shape.key
            entry = Shape("structure", {"key": shape.key, "value": shape.item})
            return "".join(
                element("entry", write_xml(entry, {"key": key, "value": item}))
                for key, item in value.items()
            )
        case _:
            return escaped(write_scalar(shape, value))
