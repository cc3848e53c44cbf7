"""A statement's Condition block, with AWS's rules for keys that have no value, or several."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass

from marram.cloud.iam.policy.operators import OPERATORS, Operator, Test
from marram.cloud.iam.policy.syntax import MalformedPolicy, members, one_or_more, quote
from marram.cloud.iam.policy.variables import Context, TemplateReader

FOR_ALL = "ForAllValues:"
FOR_ANY = "ForAnyValue:"
IF_EXISTS = "IfExists"


@dataclass(frozen=True, slots=True)
class Comparison:
    key: str
    tests: tuple[Test, ...]
    negated: bool
    for_all: bool
    """Whether each of the request's values must pass, as is so when there are none, or just one."""
    if_exists: bool

    def holds(self, context: Context) -> bool:
        values = context.get(self.key, ())
        if self.if_exists and not values:
            return True
        passes = (self._matches(value, context) != self.negated for value in values)
        return all(passes) if self.for_all else any(passes)

    def _matches(self, value: str, context: Context) -> bool:
        try:
            return any(test(value, context) for test in self.tests)
        except ValueError:
            return False


@dataclass(frozen=True, slots=True)
class NullCheck:
    key: str
    tests: tuple[Test, ...]

    def holds(self, context: Context) -> bool:
        absent = "false" if context.get(self.key) else "true"
        return any(test(absent, context) for test in self.tests)


Condition = Comparison | NullCheck


def parse_conditions(block: object, read_template: TemplateReader) -> Iterator[Condition]:
    for name, keys in members(block, "Condition").items():
        quantifier = next((q for q in (FOR_ALL, FOR_ANY) if name.startswith(q)), "")
        base = name.removeprefix(quantifier).removesuffix(IF_EXISTS)
        operator = OPERATORS.get("Bool" if name == "Null" else base)
        if operator is None:
            raise MalformedPolicy(f"{quote(name)} is not a condition operator.")
        for key, values in members(keys, name).items():
            what = f"{name} on {quote(key)}"
            tests = tuple(
                _test(operator, value, what, read_template) for value in one_or_more(values, what)
            )
            if name == "Null":
                yield NullCheck(key.lower(), tests)
            else:
                # With no quantifier, a negated operator means "no value matches".
                for_all = quantifier == FOR_ALL if quantifier else operator.negated
                yield Comparison(
                    key.lower(), tests, operator.negated, for_all, name.endswith(IF_EXISTS)
                )


def _test(operator: Operator, value: object, what: str, read_template: TemplateReader) -> Test:
    try:
        return operator.test_for(_as_text(value), read_template)
    except ValueError:
        raise MalformedPolicy(f"{what} takes {operator.takes}, not {quote(value)}.") from None


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return json.dumps(value)
    raise ValueError(value)
