"""The filter patterns that Marram reads: plain terms, and comparisons of JSON members."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from marram.wire.errors import AwsError, shown

Matcher = Callable[[str], bool]

MAX_PARTS = 50
"""Each is a pass over every event that is examined."""
QUOTED = r'"(?:[^"\\]|\\.)*+"'
TERM = re.compile(rf'(?P<sign>[?-]?)(?P<text>{QUOTED}|[^\s"]++)\s*')
COMPARISON = re.compile(
    rf"""[\s(]*+ \$ (?P<path>(?: \.[\w-]++ | \[\d{{1,9}}\] )++) \s*+
    (?: (?P<operator>!=|<=|>=|=|<|>) \s*+ (?P<value>{QUOTED}|[^\s"()&|%=]++)
      | (?P<test>IS\s++(?:TRUE|FALSE|NULL)|NOT\s++EXISTS) )
    [\s)]*+ (?P<joint>&&|\|\||\Z)""",
    re.VERBOSE,
)
STEP = re.compile(r"\.([\w-]+)|\[(\d+)\]")
NUMBER = re.compile(r"[+-]?\d++(?:\.\d++)?(?:[eE][+-]?\d++)?")
ABSENT = object()
TESTS = {"IS TRUE": True, "IS FALSE": False, "IS NULL": None, "NOT EXISTS": ABSENT}
OPERATORS: dict[str, Callable[[float, float], bool]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


@dataclass(frozen=True)
class _Comparison:
    path: tuple[str | int, ...]
    accepts: Callable[[object], bool]

    def holds(self, value: Any) -> bool:
        for step in self.path:
            try:
                value = ABSENT if isinstance(value, str) else value[step]
            except (LookupError, TypeError):
                value = ABSENT
        return self.accepts(value)


def parse_pattern(pattern: str) -> Matcher:
    pattern = pattern.strip()
    if pattern.startswith("["):
        raise _refused("space-delimited patterns", pattern)
    return _json_pattern(pattern) if pattern.startswith("{") else _term_pattern(pattern)


def _term_pattern(pattern: str) -> Matcher:
    terms: dict[str, list[str]] = {"": [], "?": [], "-": []}
    for term in _parts(TERM, pattern, "an unclosed quotation mark"):
        if term["text"].startswith("%"):
            raise _refused("regular expressions", pattern)
        terms[term["sign"]].append(_unquoted(term["text"]))
    required, optional, excluded = terms.values()
    # As on AWS, `?` terms count only when there are no others.
    if optional and not required and not excluded:
        return lambda message: any(term in message for term in optional)
    return lambda message: (
        all(term in message for term in required) and not any(term in message for term in excluded)
    )


def _json_pattern(pattern: str) -> Matcher:
    bare = re.sub(QUOTED, "", pattern)
    if "%" in bare:
        raise _refused("regular expressions", pattern)
    parts = _parts(COMPARISON, pattern[1:].removesuffix("}").strip(), "this JSON selector")
    joints = {part["joint"] for part in parts[:-1]}
    if len(joints) > 1:
        raise _refused("&& together with ||", pattern)
    if not parts or parts[-1]["joint"] or pattern[-1] != "}" or bare.count("(") != bare.count(")"):
        raise _refused("an unfinished JSON pattern", pattern)
    comparisons = [_comparison(part) for part in parts]
    combine = any if "||" in joints else all

    def matches(message: str) -> bool:
        try:
            document = msgspec.json.decode(message, type=dict)
        except (msgspec.DecodeError, RecursionError):
            return False
        return combine(comparison.holds(document) for comparison in comparisons)

    return matches


def _comparison(part: re.Match[str]) -> _Comparison:
    path = tuple(name or int(index) for name, index in STEP.findall(part["path"]))
    if part["test"]:
        expected = TESTS[" ".join(part["test"].split())]
        return _Comparison(path, lambda value: value is expected)
    sign, text = part["operator"], part["value"]
    if NUMBER.fullmatch(text):
        compare, number = OPERATORS[sign], float(text)
        return _Comparison(path, lambda value: _compares(compare, value, number))
    if sign not in ("=", "!="):
        raise _refused(f"{sign} with anything but a number", part[0])
    pieces = _unquoted(text).split("*")
    return _Comparison(
        path, lambda value: isinstance(value, str) and _fits(value, pieces) == (sign == "=")
    )


def _compares(compare: Callable[[float, float], bool], value: object, number: float) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and compare(value, number)


def _fits(text: str, pieces: list[str]) -> bool:
    """Whether `text` is the pieces in order, with anything between them."""
    if len(pieces) == 1:
        return text == pieces[0]
    first, *middle, last = pieces
    at = len(first)
    for piece in middle:
        if (found := text.find(piece, at)) < 0:
            return False
        at = found + len(piece)
    return text.startswith(first) and text.endswith(last, at)


def _parts(form: re.Pattern[str], text: str, otherwise: str) -> list[re.Match[str]]:
    parts: list[re.Match[str]] = []
    while (at := parts[-1].end() if parts else 0) < len(text):
        if not (part := form.match(text, at)):
            raise _refused(otherwise, text[at:])
        if len(parts) == MAX_PARTS:
            raise _refused(f"more than {MAX_PARTS} terms or comparisons", text)
        parts.append(part)
    return parts


def _unquoted(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text.startswith('"') else text


def _refused(syntax: str, text: str) -> AwsError:
    message = f"Marram does not support {syntax} in filterPattern: {shown(text.strip())}."
    return AwsError("InvalidParameterException", message)
