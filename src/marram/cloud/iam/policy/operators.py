"""Condition operators: how each compares one value of a request with one of a policy."""

import base64
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from ipaddress import ip_address, ip_network
from typing import Any

from marram.cloud.iam.policy.variables import Context, TemplateReader
from marram.cloud.wildcards import Token, tokens_match

ARN_PARTS = 6
NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")

Test = Callable[[str, Context], bool]
"""Whether a value of the request matches. It raises ValueError for one of the wrong type."""


@dataclass(frozen=True, slots=True)
class Operator:
    takes: str
    test_for: Callable[[str, TemplateReader], Test]
    """Reads a value of the policy, raising ValueError unless it is what the operator takes."""
    negated: bool = False

    def inverse(self) -> "Operator":
        return Operator(self.takes, self.test_for, negated=True)


def _number(text: str) -> float:
    if not NUMBER.fullmatch(text):
        raise ValueError(text)
    return float(text)


def _instant(text: str) -> float:
    if NUMBER.fullmatch(text):
        return float(text)
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _binary(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def _arn_matches(pattern: list[Token], arn: str) -> bool:
    """Each of an ARN's six parts is matched alone, so a wildcard stays within its own."""
    if pattern.count(":") < ARN_PARTS - 1:
        return tokens_match(pattern, arn)
    *fields, resource = arn.split(":", ARN_PARTS - 1)
    for field in fields:
        end = pattern.index(":")
        if not tokens_match(pattern[:end], field):
            return False
        pattern = pattern[end + 1 :]
    return len(fields) == ARN_PARTS - 1 and tokens_match(pattern, resource)


def _typed(takes: str, read: Callable[[str], Any], compare: Callable[[Any, Any], bool]) -> Operator:
    def test_for(text: str, _: TemplateReader) -> Test:
        expected = read(text)
        return lambda actual, _: compare(read(actual), expected)

    return Operator(takes, test_for)


def _equality(fold: Callable[[str], str]) -> Operator:
    def test_for(text: str, read_template: TemplateReader) -> Test:
        template = read_template(text)
        return lambda actual, context: (
            (expected := template.text(context)) is not None and fold(expected) == fold(actual)
        )

    return Operator("a string", test_for)


def _likeness(match: Callable[[list[Token], str], bool]) -> Operator:
    def test_for(text: str, read_template: TemplateReader) -> Test:
        template = read_template(text)
        return lambda actual, context: (
            (pattern := template.pattern(context)) is not None and match(pattern, actual)
        )

    return Operator("a string", test_for)


def _network_test(text: str, _: TemplateReader) -> Test:
    network = ip_network(text, strict=False)
    return lambda actual, _: ip_address(actual) in network


def _boolean_test(text: str, read_template: TemplateReader) -> Test:
    if text.lower() not in ("true", "false") and "${" not in text:
        raise ValueError(text)
    return _equality(str.lower).test_for(text, read_template)


def _ordered(family: str, takes: str, read: Callable[[str], float]) -> dict[str, Operator]:
    return {
        f"{family}Equals": _typed(takes, read, operator.eq),
        f"{family}NotEquals": _typed(takes, read, operator.eq).inverse(),
        f"{family}LessThan": _typed(takes, read, operator.lt),
        f"{family}LessThanEquals": _typed(takes, read, operator.le),
        f"{family}GreaterThan": _typed(takes, read, operator.gt),
        f"{family}GreaterThanEquals": _typed(takes, read, operator.ge),
    }


OPERATORS = {
    "StringEquals": _equality(str),
    "StringNotEquals": _equality(str).inverse(),
    "StringEqualsIgnoreCase": _equality(str.lower),
    "StringNotEqualsIgnoreCase": _equality(str.lower).inverse(),
    "StringLike": _likeness(tokens_match),
    "StringNotLike": _likeness(tokens_match).inverse(),
    # On AWS, ArnEquals takes wildcards just as ArnLike does.
    "ArnEquals": _likeness(_arn_matches),
    "ArnNotEquals": _likeness(_arn_matches).inverse(),
    "ArnLike": _likeness(_arn_matches),
    "ArnNotLike": _likeness(_arn_matches).inverse(),
    "IpAddress": Operator("an address or a CIDR block", _network_test),
    "NotIpAddress": Operator("an address or a CIDR block", _network_test).inverse(),
    "Bool": Operator("true or false", _boolean_test),
    "BinaryEquals": _typed("base64", _binary, operator.eq),
    **_ordered("Numeric", "a number", _number),
    **_ordered("Date", "an ISO 8601 date or epoch seconds", _instant),
}
