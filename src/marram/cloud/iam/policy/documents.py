"""Parses a policy's text into statements, refusing whatever could be read in two ways."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, TypeVar

from marram.cloud.iam.policy.conditions import Condition, parse_conditions
from marram.cloud.iam.policy.syntax import (
    MalformedPolicy,
    load,
    members,
    one_or_more,
    quote,
    strings,
)
from marram.cloud.iam.policy.variables import (
    Template,
    TemplateReader,
    with_variables,
    without_variables,
)
from marram.wire.errors import AwsError

MAX_LENGTH = 131072
WITHOUT_WHITE_SPACE = str.maketrans("", "", " \t\r\n")
OLD_VERSION = "2008-10-17"
VERSIONS = {"2012-10-17": with_variables, OLD_VERSION: without_variables}
COMMON_ELEMENTS = ("Sid", "Effect", "Action", "NotAction", "Condition")
SID = re.compile(r"[A-Za-z0-9]*")
ACTION = re.compile(r"\*|[A-Za-z0-9-]+:[A-Za-z0-9*?_-]+")
RESOURCE = re.compile(r"\*|arn:[^:]+:[^:]+:(\*|[^:]*:(\*|[^:]*:.+))", re.DOTALL)
PRINCIPALS = {
    "AWS": re.compile(
        r"\*|\d{12}|A(IDA|ROA)[A-Z0-9]+(:[\w+=,.@-]+)?"
        r"|arn:aws:iam::\d{12}:(root|(user|role)/[!-)+-~]+)"
        r"|arn:aws:sts::\d{12}:assumed-role/[\w+=,.@-]+/[\w+=,.@-]+",
        re.ASCII,
    ),
    "Service": re.compile(r"[a-z0-9.-]+\.(amazonaws\.com|aws\.internal)"),
    "Federated": re.compile(r"[!-)+-~]+"),
}

T = TypeVar("T")

Principal = tuple[str, str]
"""A type and a name, such as `("Service", "eks.amazonaws.com")`."""

EVERYONE: Principal = ("AWS", "*")


@dataclass(frozen=True, slots=True)
class Selection(Generic[T]):
    """What Action or Resource lists, or else everything but what NotAction or NotResource does."""

    items: tuple[T, ...]
    negated: bool

    def includes(self, matches: Callable[[T], bool]) -> bool:
        return any(map(matches, self.items)) != self.negated


@dataclass(frozen=True, slots=True)
class Statement:
    allows: bool
    actions: Selection[str]
    """In lower case."""
    resources: Selection[Template] | None
    """None in a trust policy, whose resource is its role."""
    principals: frozenset[Principal] | None
    """None in an identity policy, whose principal is whoever has it."""
    conditions: tuple[Condition, ...]


Document = tuple[Statement, ...]


def account_principal(account: str) -> Principal:
    return ("AWS", f"arn:aws:iam::{account}:root")


def check_size(text: str, limit: int, what: str) -> None:
    """As on AWS, white space does not count toward `limit`."""
    size = len(text.translate(WITHOUT_WHITE_SPACE))
    if size > limit:
        excess = f"{size} characters besides white space, and the limit is {limit}"
    elif len(text) > MAX_LENGTH:
        excess = f"{len(text)} characters in all, and the limit is {MAX_LENGTH}"
    else:
        return
    raise AwsError("LimitExceeded", f"{what} would have {excess}.", 409)


@lru_cache(maxsize=512)
def parse_policy(text: str, *, trust: bool = False) -> Document:
    """An identity policy, or a role's trust policy."""
    policy = members(load(text), "A policy", ("Version", "Id", "Statement"))
    version = policy.get("Version", OLD_VERSION)
    if not isinstance(version, str) or version not in VERSIONS:
        raise MalformedPolicy(f"Version must be {' or '.join(VERSIONS)}, not {quote(version)}.")
    if not isinstance(policy.get("Id", ""), str):
        raise MalformedPolicy(f"Id must be a string, not {quote(policy['Id'])}.")
    if "Statement" not in policy:
        raise MalformedPolicy("The policy has no Statement.")
    statements = []
    sids: set[str] = set()
    for number, source in enumerate(one_or_more(policy["Statement"], "Statement"), 1):
        try:
            statements.append(_statement(source, VERSIONS[version], trust))
            _claim_sid(source.get("Sid", ""), sids)
        except MalformedPolicy as error:
            raise MalformedPolicy(f"Statement {number}: {error.message}") from None
    return tuple(statements)


def _claim_sid(sid: object, taken: set[str]) -> None:
    if not isinstance(sid, str) or not SID.fullmatch(sid):
        raise MalformedPolicy(f"Sid takes only letters and digits, not {quote(sid)}.")
    if sid and sid in taken:
        raise MalformedPolicy(f"An earlier statement has the Sid {quote(sid)} too.")
    taken.add(sid)


def _statement(source: object, read_template: TemplateReader, trust: bool) -> Statement:
    if trust:
        elements = members(source, "A trust statement", (*COMMON_ELEMENTS, "Principal"))
    else:
        elements = members(source, "A statement", (*COMMON_ELEMENTS, "Resource", "NotResource"))
    effect = elements.get("Effect")
    if effect not in ("Allow", "Deny"):
        raise MalformedPolicy(f"Effect must be Allow or Deny, not {quote(effect)}.")
    return Statement(
        allows=effect == "Allow",
        actions=_selection(elements, "Action", _trust_action if trust else _action),
        resources=None
        if trust
        else _selection(elements, "Resource", lambda text: read_template(_resource(text))),
        principals=_principals(elements) if trust else None,
        conditions=tuple(parse_conditions(elements.get("Condition", {}), read_template)),
    )


def _selection(elements: dict[str, Any], name: str, read: Callable[[str], T]) -> Selection[T]:
    negated = f"Not{name}" in elements
    if negated == (name in elements):
        raise MalformedPolicy(f"There must be exactly one of {name} and Not{name}.")
    element = f"Not{name}" if negated else name
    return Selection(tuple(map(read, strings(elements[element], element))), negated)


def _action(text: str) -> str:
    if not ACTION.fullmatch(text):
        raise MalformedPolicy(f"The action {quote(text)} is neither * nor service:Action.")
    return text.lower()


def _trust_action(text: str) -> str:
    if not text.lower().startswith("sts:"):
        raise MalformedPolicy(f"A trust policy takes only sts: actions, not {quote(text)}.")
    return _action(text)


def _resource(text: str) -> str:
    if not RESOURCE.fullmatch(text):
        raise MalformedPolicy(f"The resource {quote(text)} is neither * nor an ARN.")
    return text


def _principals(elements: dict[str, Any]) -> frozenset[Principal]:
    block = elements.get("Principal")
    if block == "*":
        return frozenset([EVERYONE])
    if not block:
        raise MalformedPolicy("A trust statement must name a Principal.")
    return frozenset(
        _principal(kind, name)
        for kind, names in members(block, "Principal", PRINCIPALS).items()
        for name in strings(names, kind)
    )


def _principal(kind: str, name: str) -> Principal:
    if not PRINCIPALS[kind].fullmatch(name):
        raise MalformedPolicy(f"Invalid principal in policy: {quote(kind)}:{quote(name)}.")
    return account_principal(name) if kind == "AWS" and name.isdigit() else (kind, name)
