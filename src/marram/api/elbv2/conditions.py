"""A rule's conditions, from their shapes and back."""

import re
from ipaddress import ip_network

from marram.api.elbv2.text import Form, printable, token
from marram.api.operation import Shape
from marram.cloud.elb.limits import VALUES_PER_RULE, WILDCARDS_PER_RULE, check_limit
from marram.cloud.elb.records import Condition, QueryPair
from marram.wire.errors import AwsError, shown

CONFIGS = {
    "host-header": "HostHeaderConfig",
    "path-pattern": "PathPatternConfig",
    "http-header": "HttpHeaderConfig",
    "http-request-method": "HttpRequestMethodConfig",
    "query-string": "QueryStringConfig",
    "source-ip": "SourceIpConfig",
}
CONDITION_MEMBERS = [
    *("Conditions.Field", "Conditions.Values", "Conditions.HttpHeaderConfig.HttpHeaderName"),
    *(f"Conditions.{config}.Values" for config in CONFIGS.values()),
]
WITH_BARE_VALUES = ("host-header", "path-pattern")
REPEATABLE = ("http-header", "query-string")

TEXT = printable(1, 128)
HEADER_NAME = token(1, 40)
FORMS = {
    "host-header": Form(
        r"[A-Za-z0-9._*?-]{1,128}", "1 to 128 letters, digits, hyphens, dots and wildcards"
    ),
    "path-pattern": TEXT,
    "http-header": TEXT,
    "http-request-method": Form("[A-Z_-]{1,40}", "1 to 40 capitals, hyphens and underscores"),
    "source-ip": Form("[0-9A-Fa-f:.]{2,45}/[0-9]{1,3}", "a CIDR block"),
}


def read_conditions(shapes: list[Shape]) -> tuple[Condition, ...]:
    if not shapes:
        raise AwsError("ValidationError", "A rule needs at least one condition.")
    conditions = tuple(map(_condition, shapes))
    count = sum(len(each.values) + len(each.pairs) for each in conditions)
    check_limit("ValidationError", count, VALUES_PER_RULE, "condition values in one rule")
    wildcards = sum(map(_wildcards, conditions))
    check_limit("ValidationError", wildcards, WILDCARDS_PER_RULE, "wildcards in one rule")
    fields = [each.field for each in conditions if each.field not in REPEATABLE]
    if repeated := next((field for field in fields if fields.count(field) > 1), None):
        raise AwsError("ValidationError", f"A rule can have only one '{repeated}' condition.")
    return conditions


def condition_shape(condition: Condition) -> Shape:
    pairs = [{"Key": pair.key, "Value": pair.value} for pair in condition.pairs]
    config: Shape = {"Values": pairs or condition.values}
    if condition.header:
        config["HttpHeaderName"] = condition.header
    bare = condition.values if condition.field in WITH_BARE_VALUES else None
    return {"Field": condition.field, "Values": bare, CONFIGS[condition.field]: config}


def _condition(shape: Shape) -> Condition:
    field = shape.get("Field", "")
    if field not in CONFIGS:
        message = f"The condition field {shown(field)} is none of {', '.join(CONFIGS)}."
        raise AwsError("ValidationError", message)
    allowed = {"Field", CONFIGS[field], *(["Values"] if field in WITH_BARE_VALUES else [])}
    if others := {name for name in shape if shape[name]} - allowed:
        message = f"A '{field}' condition takes no {', '.join(sorted(others))}."
        raise AwsError("ValidationError", message)
    config = shape.get(CONFIGS[field], {})
    values = config.get("Values") or shape.get("Values")
    if not values:
        raise AwsError("ValidationError", f"The '{field}' condition has no values.")
    if (shape.get("Values") or values) != values:
        message = f"The '{field}' condition has different values in Values and {CONFIGS[field]}."
        raise AwsError("ValidationError", message)
    if field == "query-string":
        return Condition(field=field, pairs=tuple(map(_pair, values)))
    values = [FORMS[field].check(f"{field} value", value) for value in values]
    return Condition(
        field=field,
        values=tuple(map(_block, values) if field == "source-ip" else values),
        header=_header_name(config) if field == "http-header" else None,
    )


def _pair(shape: Shape) -> QueryPair:
    key = shape.get("Key")
    return QueryPair(
        key=TEXT.check("query-string key", key) if key else None,
        value=TEXT.check("query-string value", shape.get("Value", "")),
    )


def _block(text: str) -> str:
    """As it was given, or Terraform and controllers would set it again and again."""
    try:
        ip_network(text, strict=False)
    except ValueError:
        message = f"The source-ip value {shown(text)} must be a CIDR block."
        raise AwsError("ValidationError", message) from None
    return text


def _header_name(config: Shape) -> str:
    name = HEADER_NAME.check("HttpHeaderName", config.get("HttpHeaderName", ""))
    if name.lower() == "host":
        raise AwsError("ValidationError", "Match the Host header with a 'host-header' condition.")
    return name


def _wildcards(condition: Condition) -> int:
    parts = [part or "" for pair in condition.pairs for part in (pair.key, pair.value)]
    texts = [*condition.values, *(re.sub(r"\\[*?]", "", part) for part in parts)]
    return sum(text.count("*") + text.count("?") for text in texts)
