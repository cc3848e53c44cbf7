"""Reads JSON or YAML that anyone may have written, as plain JSON data of bounded size.

It builds the data from libyaml's events in one pass, which is several times faster than PyYAML's
loaders, and gives scalars the types that Kubernetes does: a date and a lone `=` are strings.
"""

import base64
import json
import math
import re
from contextlib import suppress
from typing import Any

import yaml
from yaml import (
    AliasEvent,
    DocumentStartEvent,
    MappingEndEvent,
    MappingStartEvent,
    ScalarEvent,
    SequenceEndEvent,
)

MAX_DEPTH = 64

_WORDS = {
    spelling: value
    for value, words in {True: "y yes true on", False: "n no false off", None: "~ null"}.items()
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_NUMBER_STARTS = frozenset("+-.0123456789")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]{1,16}|0[oO]?[0-7]{1,22}|0b[01]+|0|[1-9]\d{0,18})")
_FLOAT = re.compile(r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?", re.ASCII)
_NOT_FINITE = re.compile(r"[-+]?\.(inf|nan)", re.IGNORECASE)
_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES = {"bool": (bool,), "int": (int,), "float": (int, float), "null": (type(None),)}


class DocumentError(Exception):
    """The text is malformed, or too large."""


class TooManyValues(DocumentError):
    """As when its aliases multiply."""


def read_documents(text: str, max_values: int) -> list[Any]:
    """The documents that are not empty. An alias counts for as many values as it stands for."""
    return [document for _, document in read_with_lines(text, max_values)]


def read_with_lines(
    text: str, max_values: int, max_depth: int = MAX_DEPTH, *, unique_keys: bool = False
) -> list[tuple[int, Any]]:
    """Each document with the line that it starts on. Of a repeated key, the last counts."""
    try:
        return _Reader(_without_json_quirks(text), max_values, max_depth, unique_keys).documents()
    except yaml.MarkedYAMLError as error:
        cause = f"line {_line(error.problem_mark)}: {error.problem}"
        if "cannot start any token" in cause:
            cause += ", such as a tab in the indentation"
        if error.context and _line(error.context_mark) != _line(error.problem_mark):
            cause += f", {error.context} from line {_line(error.context_mark)}"
        raise DocumentError(cause) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise DocumentError(f"line {line}: {error.reason}") from None
    except UnicodeError as error:
        raise DocumentError(str(error)) from None


def _line(mark: Any) -> int:
    return int(mark.line) + 1


def _without_json_quirks(text: str) -> str:
    """JSON is YAML, but for its tabs and its surrogate pairs."""
    try:
        return json.dumps(json.loads(text), ensure_ascii=False)
    except (ValueError, RecursionError):
        return text


class _Reader:
    def __init__(self, text: str, max_values: int, max_depth: int, unique_keys: bool) -> None:
        self._next: Any = yaml.CBaseLoader(text).get_event
        self._max_values, self._max_depth = max_values, max_depth
        self._unique_keys = unique_keys
        self._count = 0
        self._anchors: dict[str, tuple[Any, int]] = {}

    def documents(self) -> list[tuple[int, Any]]:
        found = []
        while event := self._next():
            if type(event) is DocumentStartEvent:
                first = self._next()
                document = self._value(first, 0)
                if self._anchors:
                    document = self._unshared(document, 0, first)
                if document is not None:
                    found.append((_line(first.start_mark), document))
        return found

    def _value(self, event: Any, depth: int) -> Any:
        kind, before = type(event), self._count
        value: Any
        if kind is ScalarEvent:
            # A long string weighs more, or its aliases could fill the memory.
            self._count += 1 + len(event.value) // 256
            value = _scalar(event)
        elif kind is AliasEvent:
            if event.anchor not in self._anchors:
                cause = f"the alias *{event.anchor} names nothing that ends before it"
                raise _refusal(event, cause)
            value, size = self._anchors[event.anchor]
            self._count += size
        else:
            self._count += 1
            self._check_depth(depth, event)
            self._anchors.pop(event.anchor, None)
            is_mapping = kind is MappingStartEvent
            if event.tag and event.tag.removeprefix(_TAG) != ("map" if is_mapping else "seq"):
                _refuse_standard_tag(event)
            value = self._mapping(depth + 1) if is_mapping else self._sequence(depth + 1)
        if self._count > self._max_values:
            through = ", with its aliases expanded" if self._anchors else ""
            cause = f"it has more than {self._max_values} values{through}"
            raise TooManyValues(f"line {_line(event.start_mark)}: {cause}")
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - before
        return value

    def _sequence(self, depth: int) -> list[Any]:
        items = []
        while type(event := self._next()) is not SequenceEndEvent:
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        members: dict[str, Any] = {}
        written: set[str] = set()
        while type(event := self._next()) is not MappingEndEvent:
            key, value = self._value(event, depth), self._value(self._next(), depth)
            if key == "<<" and type(event) is ScalarEvent and not event.style:
                for merged in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise _refusal(event, "`<<` merges only mappings")
                    members = merged | members
            elif type(key) is str:
                if self._unique_keys:
                    if key in written:
                        raise _refusal(event, f"the key {key[:80]!r} is given twice")
                    written.add(key)
                members[key] = value
            elif isinstance(key, dict | list):
                raise _refusal(event, "a key is a mapping or a list, as in an unquoted {{ ... }}")
            else:
                members[json.dumps(key)] = value
        return members

    def _unshared(self, value: Any, depth: int, event: Any) -> Any:
        """Aliases share their data, and can nest a document deeper than its text."""
        if not isinstance(value, dict | list):
            return value
        self._check_depth(depth, event)
        if isinstance(value, list):
            return [self._unshared(each, depth + 1, event) for each in value]
        return {key: self._unshared(each, depth + 1, event) for key, each in value.items()}

    def _check_depth(self, depth: int, event: Any) -> None:
        if depth >= self._max_depth:
            raise _refusal(event, f"it is nested more than {self._max_depth} deep")


def _scalar(event: Any) -> Any:
    text = event.value
    if event.tag:
        return _tagged(event)
    if event.style or not (text in _WORDS or text[0] in _NUMBER_STARTS):
        return text
    return _plain(event)


def _plain(event: Any) -> Any:
    text = event.value
    if text in _WORDS:
        return _WORDS[text]
    digits = text.replace("_", "")
    if digits.isascii() and _INTEGER.fullmatch(digits):
        is_octal = digits.lstrip("+-").startswith("0") and digits.lstrip("+-").isdigit()
        return int(digits, 8 if is_octal else 0)
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return number
    if _NOT_FINITE.fullmatch(text):
        raise _refusal(event, f"JSON has no number {text}")
    return text


def _tagged(event: Any) -> Any:
    name = event.tag.removeprefix(_TAG)
    if name == "binary":
        with suppress(ValueError):
            return base64.b64decode(event.value).decode()
    elif name not in _TAGGED_TYPES:
        return event.value
    elif type(value := _plain(event)) in _TAGGED_TYPES[name]:
        return value
    raise _refusal(event, f"{event.value[:40]!r} is not a !!{name}")


def _refuse_standard_tag(event: Any) -> None:
    """Kubernetes ignores a tag of the user's own."""
    if event.tag.startswith(_TAG):
        raise _refusal(
            event, f"a mapping or a list is tagged !!{event.tag.removeprefix(_TAG)[:40]}"
        )


def _refusal(event: Any, cause: str) -> DocumentError:
    return DocumentError(f"line {_line(event.start_mark)}: {cause}")
