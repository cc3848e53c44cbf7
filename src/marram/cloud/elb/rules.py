"""A listener's rules, and which actions a listener can take."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from marram.cloud.elb import limits
from marram.cloud.elb.limits import check_limit
from marram.cloud.elb.records import (
    HTTP_PROTOCOLS,
    Action,
    Condition,
    Forward,
    Listener,
    LoadBalancer,
    Redirect,
    Rule,
    TargetGroup,
    WeightedGroup,
    new_elb_id,
)
from marram.cloud.elb.routing import balancer_of, groups_of, rules_of
from marram.cloud.elb.targets import check_target_count
from marram.cloud.transaction import Transaction
from marram.wire.errors import AwsError

GROUP_PROTOCOLS = {
    "HTTP": HTTP_PROTOCOLS,
    "HTTPS": HTTP_PROTOCOLS,
    "TCP": ("TCP", "TCP_UDP"),
    "TLS": ("TCP", "TLS"),
    "UDP": ("UDP", "TCP_UDP"),
    "TCP_UDP": ("TCP_UDP",),
}
"""What a listener of each protocol can forward to."""


def forward_to(group: TargetGroup) -> Forward:
    return Forward(groups=(WeightedGroup(target_group_id=group.id),))


def new_rule(
    tx: Transaction,
    listener: Listener,
    priority: int | None,
    conditions: Sequence[Condition],
    action: Action,
    *,
    action_order: int | None = None,
    tags: Mapping[str, str] | None = None,
) -> Rule:
    id = new_elb_id()
    draft = Rule(
        id=id,
        account=listener.account,
        region=listener.region,
        tags=dict(tags or {}),
        owner=listener.key,
        load_balancer_id=listener.load_balancer_id,
        listener_id=listener.id,
        path=f"{listener.path}/{id}",
        priority=priority,
        conditions=tuple(conditions),
        action=action,
    )
    rule = set_action(tx, draft, action, action_order)
    _check_priorities(tx, listener)
    rules = tx.all(Rule, load_balancer_id=listener.load_balancer_id)
    count = sum(each.priority is not None for each in rules)
    check_limit("TooManyRules", count, limits.RULES_PER_BALANCER, "rules on the load balancer")
    return rule


def set_action(tx: Transaction, rule: Rule, action: Action, order: int | None = None) -> Rule:
    listener = tx.require(Listener, rule.listener_id)
    check_action(tx, listener, action)
    rule = tx.update(rule, action=action, action_order=order)
    balancer = tx.require(LoadBalancer, listener.load_balancer_id)
    check_limit(
        "TooManyUniqueTargetGroupsPerLoadBalancer",
        len(groups_of(tx, balancer)),
        limits.GROUPS_PER_BALANCER,
        "target groups on the load balancer",
    )
    check_target_count(tx, balancer)
    return rule


def set_priorities(tx: Transaction, changes: Iterable[tuple[Rule, int]]) -> list[Rule]:
    """All at once, so two rules can change places."""
    rules = [tx.update(rule, priority=priority) for rule, priority in changes]
    for id in {rule.listener_id for rule in rules}:
        _check_priorities(tx, tx.require(Listener, id))
    return rules


def default_rule(tx: Transaction, listener: Listener) -> Rule:
    return rules_of(tx, listener)[-1]


def check_action(tx: Transaction, listener: Listener, action: Action) -> None:
    plain = isinstance(action, Forward) and len(action.groups) == 1 and not action.sticky
    if listener.protocol not in HTTP_PROTOCOLS and not plain:
        message = f"A {listener.protocol} listener can only forward, and to one target group."
        raise AwsError("InvalidLoadBalancerAction", message)
    if isinstance(action, Forward):
        for each in action.groups:
            _check_group(tx, listener, tx.require(TargetGroup, each.target_group_id))
    elif isinstance(action, Redirect):
        _check_redirect(listener, action)


def _check_priorities(tx: Transaction, listener: Listener) -> None:
    priority, count = Counter(rule.priority for rule in rules_of(tx, listener)).most_common(1)[0]
    if count > 1:
        raise AwsError("PriorityInUse", f"Priority '{priority}' is in use on '{listener.arn}'.")


def _check_group(tx: Transaction, listener: Listener, group: TargetGroup) -> None:
    balancer = tx.require(LoadBalancer, listener.load_balancer_id)
    if group.vpc_id != balancer.vpc_id:
        code = "InvalidConfigurationRequest"
        fault = f"is in {group.vpc_id}, but the load balancer is in {balancer.vpc_id}"
    elif group.protocol not in GROUP_PROTOCOLS[listener.protocol]:
        code = "IncompatibleProtocols"
        fault = f"is {group.protocol}, to which a {listener.protocol} listener cannot forward"
    elif group.protocol_version in ("HTTP2", "GRPC") and listener.protocol != "HTTPS":
        code = "InvalidLoadBalancerAction"
        fault = f"has the protocol version {group.protocol_version}, which needs an HTTPS listener"
    elif (other := balancer_of(tx, group)) and other.id != balancer.id:
        code = "TargetGroupAssociationLimit"
        fault = f"serves the load balancer '{other.name}', and can serve only one"
    else:
        return
    raise AwsError(code, f"The target group '{group.name}' {fault}.")


def _check_redirect(listener: Listener, redirect: Redirect) -> None:
    if (listener.protocol, redirect.protocol) == ("HTTPS", "HTTP"):
        raise AwsError("InvalidLoadBalancerAction", "A redirect cannot lead from HTTPS to HTTP.")
    if (
        redirect.protocol in ("#{protocol}", listener.protocol)
        and redirect.port in ("#{port}", str(listener.port))
        and (redirect.host, redirect.path) == ("#{host}", "/#{path}")
    ):
        message = "The redirect would loop. It must change the protocol, port, host or path."
        raise AwsError("InvalidLoadBalancerAction", message)
