"""A rule's action, from its shape and back."""

from marram.api.elbv2.lookup import GROUP
from marram.api.elbv2.parameters import needed, refuse_value
from marram.api.elbv2.text import Form, port_number, printable
from marram.api.operation import Call, Shape
from marram.cloud.elb.limits import GROUPS_PER_ACTION, check_limit
from marram.cloud.elb.records import (
    Action,
    FixedResponse,
    Forward,
    Redirect,
    Rule,
    TargetGroup,
    WeightedGroup,
)
from marram.wire.errors import AwsError, shown

CONFIGS = {
    "forward": ("ForwardConfig", "TargetGroupArn"),
    "redirect": ("RedirectConfig",),
    "fixed-response": ("FixedResponseConfig",),
}
CONTENT_TYPES = (
    "text/plain",
    "text/css",
    "text/html",
    "application/javascript",
    "application/json",
)
MAX_WEIGHT = 999
WEEK_SECONDS = 7 * 24 * 3600
REDIRECT_FORMS = {
    "Protocol": Form(r"HTTPS?|#\{protocol\}", "HTTP, HTTPS or #{protocol}"),
    "Host": Form(r"([A-Za-z0-9._-]|#\{host\})+", "a host name, in which #{host} may stand"),
    "Path": Form(
        r"(?!.*#\{(protocol|query)\})/[ -~]*",
        "'/' and printable ASCII, in which #{host}, #{path} and #{port} may stand",
    ),
    "Query": printable(0, 128),
}
STATUS = Form("[245][0-9][0-9]", "2XX, 4XX or 5XX")


def action_members(list_name: str) -> list[str]:
    members = ("Type", "Order", *(name for names in CONFIGS.values() for name in names))
    return [f"{list_name}.{member}" for member in members]


def read_action(call: Call, actions: list[Shape]) -> tuple[Action, int | None]:
    """The action, and its order."""
    for shape in actions:
        refuse_value(shape, "Type", tuple(CONFIGS))
    if len(actions) != 1:
        message = f"A rule takes exactly one action that answers, and this has {len(actions)}."
        raise AwsError("InvalidLoadBalancerAction" if actions else "ValidationError", message)
    (shape,) = actions
    if others := {name for name in shape if shape[name]} - {
        "Type",
        "Order",
        *CONFIGS[shape["Type"]],
    }:
        message = f"A {shape['Type']} action takes no {', '.join(sorted(others))}."
        raise AwsError("ValidationError", message)
    action: Action
    match shape["Type"]:
        case "forward":
            action = _forward(call, shape)
        case "redirect":
            action = _redirect(needed(shape, "RedirectConfig"))
        case _:
            action = _fixed_response(needed(shape, "FixedResponseConfig"))
    return action, shape.get("Order")


def action_shapes(call: Call, rule: Rule) -> list[Shape]:
    match action := rule.action:
        case Forward():
            shape = _forward_shape(call, action)
        case Redirect():
            parts = {name: getattr(action, name.lower()) for name in (*REDIRECT_FORMS, "Port")}
            status = f"HTTP_{action.status}"
            shape = {"Type": "redirect", "RedirectConfig": {**parts, "StatusCode": status}}
        case FixedResponse():
            config = {
                "StatusCode": str(action.status),
                "ContentType": action.content_type,
                "MessageBody": action.body,
            }
            shape = {"Type": "fixed-response", "FixedResponseConfig": config}
    return [{**shape, "Order": rule.action_order}]


def _forward(call: Call, shape: Shape) -> Forward:
    config, arn = shape.get("ForwardConfig", {}), shape.get("TargetGroupArn")
    items = config.get("TargetGroups") or [{"TargetGroupArn": needed(shape, "TargetGroupArn")}]
    if arn and [item.get("TargetGroupArn") for item in items] != [arn]:
        message = "With a TargetGroupArn, ForwardConfig may name only that same target group."
        raise AwsError("ValidationError", message)
    check_limit("ValidationError", len(items), GROUPS_PER_ACTION, "target groups in one action")
    groups = tuple(_weighted(call, item) for item in items)
    if len({group.target_group_id for group in groups}) < len(groups):
        raise AwsError("ValidationError", "ForwardConfig names a target group twice.")
    stickiness = config.get("TargetGroupStickinessConfig", {})
    sticky, seconds = stickiness.get("Enabled", False), stickiness.get("DurationSeconds", 0)
    if (sticky or seconds) and not 1 <= seconds <= WEEK_SECONDS:
        message = f"Stickiness needs DurationSeconds from 1 to {WEEK_SECONDS}, and not {seconds}."
        raise AwsError("ValidationError", message)
    return Forward(groups=groups, sticky=sticky, sticky_seconds=seconds or None)


def _weighted(call: Call, item: Shape) -> WeightedGroup:
    group, weight = GROUP.require(call, needed(item, "TargetGroupArn")), item.get("Weight", 1)
    if not 0 <= weight <= MAX_WEIGHT:
        message = f"The weight of '{group.name}' is {weight}, and must be from 0 to {MAX_WEIGHT}."
        raise AwsError("ValidationError", message)
    return WeightedGroup(target_group_id=group.id, weight=weight)


def _forward_shape(call: Call, forward: Forward) -> Shape:
    groups = [
        {
            "TargetGroupArn": call.tx.require(TargetGroup, each.target_group_id).arn,
            "Weight": each.weight,
        }
        for each in forward.groups
    ]
    stickiness = {"Enabled": forward.sticky, "DurationSeconds": forward.sticky_seconds}
    return {
        "Type": "forward",
        "TargetGroupArn": groups[0]["TargetGroupArn"] if len(groups) == 1 else None,
        "ForwardConfig": {"TargetGroups": groups, "TargetGroupStickinessConfig": stickiness},
    }


def _redirect(config: Shape) -> Redirect:
    parts = {
        name.lower(): form.check(f"redirect's {name}", config[name])
        for name, form in REDIRECT_FORMS.items()
        if name in config
    }
    if (port := config.get("Port", "#{port}")) != "#{port}":
        port_number("redirect's Port", port)
    return Redirect(status=301 if config["StatusCode"] == "HTTP_301" else 302, port=port, **parts)


def _fixed_response(config: Shape) -> FixedResponse:
    content_type = config.get("ContentType") or None
    if content_type and content_type not in CONTENT_TYPES:
        message = f"The ContentType {shown(content_type)} is none of {', '.join(CONTENT_TYPES)}."
        raise AwsError("ValidationError", message)
    status = int(STATUS.check("StatusCode", config["StatusCode"]))
    return FixedResponse(status=status, content_type=content_type, body=config.get("MessageBody"))
