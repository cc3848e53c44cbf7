"""The `actions.NAME` and `conditions.NAME` annotations."""

import ipaddress
from collections.abc import Callable
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from marram.guest.ingress import actions
from marram.guest.ingress.annotations import Annotations, number_or_name
from marram.guest.ingress.model import Shape


class _Json(Struct, forbid_unknown_fields=True, rename=lambda name: name.replace("_", "")):
    pass


class _Target(_Json):
    service_name: str | None = None
    service_port: int | str | None = None
    target_group_arn: Annotated[str, Meta(pattern="^arn:")] | None = None
    weight: Annotated[int, Meta(ge=0, le=999)] | None = None


class _Stickiness(_Json):
    enabled: bool = False
    duration_seconds: Annotated[int, Meta(ge=0, le=604800)] | None = None


class _Forward(_Json):
    target_groups: Annotated[list[_Target], Meta(min_length=1, max_length=5)]
    target_group_stickiness_config: _Stickiness | None = None


class _Redirect(_Json):
    status_code: Literal["HTTP_301", "HTTP_302"]
    protocol: str | None = None
    host: str | None = None
    port: int | str | None = None
    path: str | None = None
    query: str | None = None


class _FixedResponse(_Json):
    status_code: int | str
    content_type: str | None = None
    message_body: str | None = None


class _Action(_Json):
    type: Literal["forward", "redirect", "fixed-response"]
    target_group_arn: Annotated[str, Meta(pattern="^arn:")] | None = None
    forward_config: _Forward | None = None
    redirect_config: _Redirect | None = None
    fixed_response_config: _FixedResponse | None = None


class _Values(_Json):
    values: Annotated[list[str], Meta(min_length=1)]


class _Header(_Values):
    http_header_name: str


class _Pair(_Json):
    value: str
    key: str | None = None


class _Query(_Json):
    values: Annotated[list[_Pair], Meta(min_length=1)]


class _Condition(_Json):
    field: str
    host_header_config: _Values | None = None
    path_pattern_config: _Values | None = None
    http_header_config: _Header | None = None
    http_request_method_config: _Values | None = None
    query_string_config: _Query | None = None
    source_ip_config: _Values | None = None


def annotated_action(
    said: Annotations, name: str, to_services: Callable[[list[tuple[str, int | str]]], list[str]]
) -> Shape | None:
    """`to_services` gives the ids of the target groups of Services' ports."""
    name = f"actions.{name}"
    match said.json(name, _Action):
        case None:
            return None
        case _Action(type="redirect", redirect_config=_Redirect() as config):
            parts = structs.asdict(config)
            status = parts.pop("status_code")
            given = {part.title(): str(value) for part, value in parts.items() if value is not None}
            return actions.redirect(status, **given)
        case _Action(type="fixed-response", fixed_response_config=_FixedResponse() as fixed):
            status = str(fixed.status_code)
            return actions.fixed_response(status, fixed.message_body, fixed.content_type)
        case _Action(type="forward", target_group_arn=str(arn), forward_config=None):
            return actions.forward([(arn, 1)])
        case _Action(type="forward", target_group_arn=None, forward_config=_Forward() as forward):
            pass
        case _:
            raise said.problem(
                name,
                "a redirect needs redirectConfig, a fixed-response needs fixedResponseConfig, "
                "and a forward needs either forwardConfig or targetGroupARN",
            )
    ports = []
    for target in forward.target_groups:
        if target.service_name and target.service_port and not target.target_group_arn:
            ports.append((target.service_name, number_or_name(target.service_port)))
        elif target.service_name or not target.target_group_arn:
            cause = "a target group needs either targetGroupARN, or serviceName and servicePort"
            raise said.problem(name, cause)
        if target.weight is None and len(forward.target_groups) > 1:
            raise said.problem(name, "each of several target groups needs a weight")
    sticky = forward.target_group_stickiness_config or _Stickiness()
    if sticky.enabled and not sticky.duration_seconds:
        raise said.problem(name, "stickiness needs durationSeconds")
    ids = iter(to_services(ports))
    weights = [
        (each.target_group_arn or next(ids), 1 if each.weight is None else each.weight)
        for each in forward.target_groups
    ]
    return actions.forward(weights, sticky.duration_seconds if sticky.enabled else None)


def rule_conditions(
    said: Annotations, name: str, hosts: list[str], paths: list[str]
) -> list[Shape]:
    """The annotation's hosts and paths are alternatives to the rule's own. All else must hold."""
    name = f"conditions.{name}"
    alternatives, others = {"host-header": [*hosts], "path-pattern": [*paths]}, []
    for each in said.json(name, list[_Condition]) or ():
        if each.field not in actions.CONFIGS:
            raise said.problem(name, f"a field must be one of {', '.join(actions.CONFIGS)}")
        match getattr(each, f"{each.field.replace('-', '_')}_config"):
            case None:
                raise said.problem(name, f"{each.field} needs {actions.CONFIGS[each.field]}")
            case _Query(values=pairs):
                values = [({"Key": p.key} if p.key else {}) | {"Value": p.value} for p in pairs]
                others.append(actions.condition(each.field, values))
            case _Header(values=texts, http_header_name=header):
                others.append(actions.condition(each.field, texts, HttpHeaderName=header))
            case _Values(values=texts) if each.field in alternatives:
                alternatives[each.field] += texts
            case _Values(values=texts) if each.field == "source-ip":
                try:
                    ranges = [ipaddress.ip_network(text.strip(), strict=False) for text in texts]
                except ValueError as error:
                    raise said.problem(name, str(error)) from None
                others.append(actions.condition(each.field, map(str, ranges)))
            case _Values(values=texts):
                others.append(actions.condition(each.field, texts))
    given = [actions.condition(f, dict.fromkeys(all)) for f, all in alternatives.items() if all]
    return given + others or [actions.condition("path-pattern", ["/*"])]
