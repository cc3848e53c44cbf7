"""Reads the flattened parameters of the query and ec2 protocols, such as `Filter.1.Value.2`."""

import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from marram.wire.errors import AwsError, shown
from marram.wire.model import Member, Shape
from marram.wire.scalars import (
    MAX_DEPTH,
    child,
    read_scalar,
    too_deep,
    unknown_parameter,
    wrong_type,
)
from marram.wire.sigv4 import MAX_PARAMETERS

INDEX = re.compile(r"[1-9][0-9]{0,8}")


@dataclass(slots=True)
class _Node:
    path: str
    text: str | None = None
    children: dict[str, "_Node"] = field(default_factory=dict)

    def only(self, names: Container[str]) -> None:
        if unknown := [step for step in self.children if step not in names]:
            raise unknown_parameter(child(self.path, min(unknown)))


def read_form(shape: Shape, pairs: Iterable[tuple[str, str]], *, ec2: bool) -> dict[str, Any]:
    return _read_structure(shape, _tree(pairs), ec2)


def _tree(pairs: Iterable[tuple[str, str]]) -> _Node:
    root = _Node("")
    for name, text in pairs:
        steps = name.split(".", MAX_DEPTH)
        if len(steps) > MAX_DEPTH:
            raise too_deep()
        node = root
        for step in steps:
            if step not in node.children:
                node.children[step] = _Node(child(node.path, step))
            node = node.children[step]
        if node.text is not None:
            raise AwsError("MalformedQueryString", f"The parameter {shown(name)} is given twice.")
        node.text = text
    return root


def _read(shape: Shape, node: _Node, ec2: bool) -> Any:
    if shape.type not in ("structure", "list", "map"):
        node.only(())
        return read_scalar(shape, node.text or "", node.path)
    if node.text:
        raise wrong_type(shape, node.text, node.path)
    if shape.type == "structure":
        return _read_structure(shape, node, ec2)
    if shape.type == "map":
        return dict(_read_entry(shape, entry) for entry in _numbered(_inside(node, "entry")))
    items = node if ec2 else _inside(node, shape.item.location_name or "member")
    return [_read(shape.item.shape, item, ec2) for item in _numbered(items)]


def _read_structure(shape: Shape, node: _Node, ec2: bool) -> dict[str, Any]:
    names = _names(shape, ec2)
    node.only(names)
    return {
        names[step]: _read(shape.members[names[step]].shape, part, ec2)
        for step, part in node.children.items()
    }


def _read_entry(shape: Shape, entry: _Node) -> tuple[str, Any]:
    parts = _read_structure(shape.entry, entry, False)
    if len(parts) < 2:
        raise AwsError("MissingParameter", f"{entry.path} needs both a key and a value.")
    return parts["key"], parts["value"]


@lru_cache(maxsize=1024)
def _names(shape: Shape, ec2: bool) -> dict[str, str]:
    return {_wire_name(name, member, ec2): name for name, member in shape.members.items()}


def _wire_name(name: str, member: Member, ec2: bool) -> str:
    name = member.location_name or name
    return member.query_name or name[0].upper() + name[1:] if ec2 else name


def _inside(node: _Node, wrapper: str) -> _Node:
    node.only([wrapper])
    inner = node.children.get(wrapper, _Node(node.path))
    if inner.text:
        raise unknown_parameter(inner.path)
    return inner


def _numbered(node: _Node) -> Iterator[_Node]:
    for step, item in node.children.items():
        if not INDEX.fullmatch(step) or int(step) > MAX_PARAMETERS:
            message = f"The index in {shown(item.path)} is not from 1 to {MAX_PARAMETERS}."
            raise AwsError("ValidationError", message)
    return (node.children[step] for step in sorted(node.children, key=int))
