"""Rules' actions and conditions, in one form for what is planned and for what AWS describes."""

from collections.abc import Iterable
from typing import Any

from marram.guest.ingress.model import Listener, Shape

CONFIGS = {
    "host-header": "HostHeaderConfig",
    "path-pattern": "PathPatternConfig",
    "http-header": "HttpHeaderConfig",
    "http-request-method": "HttpRequestMethodConfig",
    "query-string": "QueryStringConfig",
    "source-ip": "SourceIpConfig",
}
UNCHANGED_URL = {
    "Protocol": "#{protocol}",
    "Host": "#{host}",
    "Port": "#{port}",
    "Path": "/#{path}",
    "Query": "#{query}",
}


def forward(weights: Iterable[tuple[str, int]], sticky_seconds: int | None = None) -> Shape:
    config: Shape = {"TargetGroups": [{"TargetGroupArn": to, "Weight": n} for to, n in weights]}
    if sticky_seconds is not None:
        config["TargetGroupStickinessConfig"] = {"Enabled": True, "DurationSeconds": sticky_seconds}
    return {"Type": "forward", "ForwardConfig": config}


def redirect(status: str, **parts: str) -> Shape:
    return {"Type": "redirect", "RedirectConfig": UNCHANGED_URL | parts | {"StatusCode": status}}


def fixed_response(status: str, body: str | None = None, type: str | None = "text/plain") -> Shape:
    config = {"StatusCode": status, "MessageBody": body, "ContentType": type}
    return {"Type": "fixed-response", "FixedResponseConfig": {k: v for k, v in config.items() if v}}


def condition(field: str, values: Iterable[Any], **more: str) -> Shape:
    return {"Field": field, CONFIGS[field]: {"Values": list(values), **more}}


def target_groups_of(listeners: Iterable[Listener]) -> set[str]:
    return {
        group["TargetGroupArn"]
        for listener in listeners
        for action in (listener.default or {}, *(rule.action for rule in listener.rules))
        for group in action.get("ForwardConfig", {}).get("TargetGroups", ())
    }


def with_arns(action: Shape, arns: dict[str, str]) -> Shape:
    if (config := action.get("ForwardConfig")) is None:
        return action
    groups = [
        group | {"TargetGroupArn": arns.get(to, to)}
        for group in config["TargetGroups"]
        for to in [group["TargetGroupArn"]]
    ]
    return action | {"ForwardConfig": config | {"TargetGroups": groups}}


def redirects_to_itself(action: Shape, protocol: str, port: int) -> bool:
    if (config := action.get("RedirectConfig")) is None:
        return False
    here = {"Protocol": protocol, "Port": str(port)}
    return all(config[part] in (same, here.get(part)) for part, same in UNCHANGED_URL.items())


def does_the_same(described: list[Shape], action: Shape) -> bool:
    return [_essence(each) for each in described] == [_essence(action)]


def matched_by(conditions: list[Shape]) -> tuple[str, ...]:
    """Equal for conditions that match the same requests, however they are ordered."""

    def essence(condition: Shape) -> str:
        field = condition["Field"]
        config = condition[CONFIGS[field]]
        values = [
            repr(sorted(value.items())) if isinstance(value, dict) else value
            for value in config.get("Values", ())
        ]
        exact = field in ("path-pattern", "http-request-method")
        cased = sorted({value if exact else value.lower() for value in values})
        return repr((field, config.get("HttpHeaderName", "").lower(), cased))

    return tuple(sorted(map(essence, conditions)))


def _essence(action: Shape) -> object:
    if config := action.get("ForwardConfig"):
        sticky = config.get("TargetGroupStickinessConfig", {})
        weights = {each["TargetGroupArn"]: each.get("Weight", 1) for each in config["TargetGroups"]}
        return weights, sticky.get("Enabled", False) and sticky.get("DurationSeconds")
    if config := action.get("FixedResponseConfig"):
        return {"ContentType": "text/plain", "MessageBody": ""} | config
    return action.get("RedirectConfig")
