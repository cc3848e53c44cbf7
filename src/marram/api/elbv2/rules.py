"""A listener's rules."""

from collections.abc import Iterable

from marram.api.elbv2.actions import action_members, action_shapes, read_action
from marram.api.elbv2.conditions import CONDITION_MEMBERS, condition_shape, read_conditions
from marram.api.elbv2.lookup import LISTENER, RULE, creation
from marram.api.elbv2.parameters import needed, one_of
from marram.api.elbv2.tagging import tagged
from marram.api.operation import Access, Call, Shape, any_resource, operation
from marram.cloud.elb import rules
from marram.cloud.elb.records import HTTP_PROTOCOLS, Rule
from marram.cloud.elb.routing import rules_of
from marram.wire.errors import AwsError

MEMBERS = [*CONDITION_MEMBERS, *action_members("Actions")]


def _creation(call: Call, request: Shape) -> Iterable[Access]:
    on = LISTENER.access_to(call, request["ListenerArn"])
    arn = on.resource.replace(":listener/", ":listener-rule/", 1)
    return creation("CreateRule", request, on, f"{arn}/*")


@operation(
    "elbv2", "CreateRule", access=_creation, honours=["ListenerArn", "Priority", "Tags", *MEMBERS]
)
def create_rule(call: Call, request: Shape) -> Shape:
    listener = LISTENER.of(call, request)
    if listener.protocol not in HTTP_PROTOCOLS:
        message = f"A {listener.protocol} listener has only its default rule."
        raise AwsError("InvalidConfigurationRequest", message)
    conditions = read_conditions(request["Conditions"])
    action, order = read_action(call, request["Actions"])
    rule = rules.new_rule(
        call.tx,
        listener,
        request["Priority"],
        conditions,
        action,
        action_order=order,
        tags=tagged({}, request),
    )
    return {"Rules": [_shape(call, rule)]}


@operation(
    "elbv2",
    "ModifyRule",
    access=RULE.access(),
    # No rule has transforms, so resetting them always has its effect.
    honours=["RuleArn", "ResetTransforms", *MEMBERS],
)
def modify_rule(call: Call, request: Shape) -> Shape:
    rule = _not_default(RULE.of(call, request), "be modified. ModifyListener sets its action")
    if request.get("Conditions"):
        rule = call.tx.update(rule, conditions=read_conditions(request["Conditions"]))
    if request.get("Actions"):
        rule = rules.set_action(call.tx, rule, *read_action(call, request["Actions"]))
    return {"Rules": [_shape(call, rule)]}


def _reordering(call: Call, request: Shape) -> Iterable[Access]:
    pairs = needed(request, "RulePriorities")
    return [RULE.access_to(call, needed(pair, "RuleArn")) for pair in pairs]


@operation("elbv2", "SetRulePriorities", access=_reordering, honours=["RulePriorities"])
def set_rule_priorities(call: Call, request: Shape) -> Shape:
    changes = [
        (_not_default(RULE.of(call, pair), "have a priority"), needed(pair, "Priority"))
        for pair in request["RulePriorities"]
    ]
    if len({rule.id for rule, _ in changes}) < len(changes):
        raise AwsError("ValidationError", "RulePriorities names a rule twice.")
    return {"Rules": [_shape(call, rule) for rule in rules.set_priorities(call.tx, changes)]}


@operation(
    "elbv2",
    "DescribeRules",
    access=any_resource,
    honours=["ListenerArn", "RuleArns"],
    page_key=lambda rule: rule["Priority"].zfill(5) + rule["RuleArn"][-16:],
)
def describe_rules(call: Call, request: Shape) -> Shape:
    if one_of(request, "ListenerArn", "RuleArns", required=True) == "RuleArns":
        found = RULE.require_all(call, request["RuleArns"])
    else:
        found = rules_of(call.tx, LISTENER.of(call, request))
    return {"Rules": [_shape(call, rule) for rule in found]}


@operation("elbv2", "DeleteRule", access=RULE.access(), honours=["RuleArn"])
def delete_rule(call: Call, request: Shape) -> Shape:
    call.tx.delete(_not_default(RULE.of(call, request), "be deleted"))
    return {}


def _not_default(rule: Rule, what: str) -> Rule:
    if rule.priority is None:
        raise AwsError("OperationNotPermitted", f"The default rule '{rule.arn}' cannot {what}.")
    return rule


def _shape(call: Call, rule: Rule) -> Shape:
    return {
        "RuleArn": rule.arn,
        "Priority": str(rule.priority or "default"),
        "IsDefault": rule.priority is None,
        "Conditions": list(map(condition_shape, rule.conditions)),
        "Actions": action_shapes(call, rule),
        "Transforms": [],
    }
