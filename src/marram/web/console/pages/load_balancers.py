"""Load balancers, with their listeners' rules and the health of their targets."""

from collections import Counter
from dataclasses import replace

from marram.api.operation import Shape
from marram.web.console.paging import Listing, sliced
from marram.web.console.reasons import Reason, Tone, Waits, gravest_first
from marram.web.console.refusals import Refusal, attempt
from marram.web.console.routes import page
from marram.web.console.visits import View, Visit

_STATE_TONES: dict[str, Tone] = {"failed": "bad", "active_impaired": "warn"}
_TARGET_TONES: dict[str, Tone] = {"unhealthy": "bad", "initial": "busy", "draining": "busy"}


@page("/load-balancers")
def load_balancers(visit: Visit) -> View:
    found, waits = visit.call("elbv2", "DescribeLoadBalancers")["LoadBalancers"], Waits(visit)
    listing = sliced(visit, gravest_first(explained(each, waits) for each in found))
    rows = gravest_first(_with_groups(visit, each) for each in listing.rows)
    return View("load_balancers/list.html", listing=replace(listing, rows=rows))


@page("/load-balancers/{name}")
def load_balancer(visit: Visit, name: str) -> View:
    (found,) = visit.call("elbv2", "DescribeLoadBalancers", Names=[name])["LoadBalancers"]
    balancer, arn = _with_groups(visit, explained(found, Waits(visit))), found["LoadBalancerArn"]
    groups = [] if isinstance(balancer["groups"], Refusal) else balancer["groups"]
    return View(
        "load_balancers/one.html",
        balancer=balancer,
        targets={g["name"]: sliced(visit, g["targets"], f"targets-{g['name']}") for g in groups},
        rules=attempt(lambda: _rules(visit, arn)),
        tags=attempt(
            lambda: visit.call("elbv2", "DescribeTags", ResourceArns=[arn])["TagDescriptions"][0]
        ),
    )


def explained(balancer: Shape, waits: Waits) -> Shape:
    state, reason = balancer["State"], None
    if text := state.get("Reason"):
        reason = Reason(_STATE_TONES.get(state["Code"], "warn"), text)
    elif state["Code"] == "provisioning":
        id = balancer["LoadBalancerArn"].rpartition("/")[2]
        reason = waits.reason(id, "Its host is starting it.")
    return balancer | {"reason": reason, "tone": reason and reason.tone}


def _with_groups(visit: Visit, balancer: Shape) -> Shape:
    groups = attempt(lambda: _groups(visit, balancer["LoadBalancerArn"]))
    if isinstance(groups, Refusal):
        return balancer | {"groups": groups}
    return balancer | {
        "groups": groups,
        "health": sum((group["health"] for group in groups), Counter()),
        "reason": balancer["reason"] or next((group["reason"] for group in groups), None),
    }


def _groups(visit: Visit, arn: str) -> list[Shape]:
    groups = visit.call("elbv2", "DescribeTargetGroups", LoadBalancerArn=arn)["TargetGroups"]
    return gravest_first(_with_targets(visit, group) for group in groups)


def _with_targets(visit: Visit, group: Shape) -> Shape:
    answer = visit.call("elbv2", "DescribeTargetHealth", TargetGroupArn=group["TargetGroupArn"])
    targets = gravest_first(map(_target, answer["TargetHealthDescriptions"]))
    name, health = group["TargetGroupName"], Counter(each["state"] for each in targets)
    reason = None if targets else Reason("warn", f"The group {name} has no targets.")
    if targets and (worst := targets[0])["reason"]:
        count = f"{health[worst['state']]} of {len(targets)} targets of {name}"
        verb = "is" if health[worst["state"]] == 1 else "are"
        cause: Reason = worst["reason"]
        tone: Tone = "warn" if health["healthy"] and cause.tone == "bad" else cause.tone
        reason = Reason(tone, f"{count} {verb} {worst['state']}: {cause.text}")
    return group | {"name": name, "targets": targets, "health": health, "reason": reason}


def _target(description: Shape) -> Shape:
    state, cause = (description["TargetHealth"].get(key) for key in ("State", "Description"))
    reason = Reason(_TARGET_TONES.get(state, "warn"), cause) if cause else None
    target: Shape = description["Target"]
    return target | {"state": state, "reason": reason}


def _rules(visit: Visit, arn: str) -> Listing:
    listeners = visit.call("elbv2", "DescribeListeners", LoadBalancerArn=arn)["Listeners"]
    rules = [
        rule | {"listener": f"{each['Protocol']}:{each['Port']}"}
        for each in sorted(listeners, key=lambda each: each["Port"])
        for rule in visit.call("elbv2", "DescribeRules", ListenerArn=each["ListenerArn"])["Rules"]
    ]
    return sliced(visit, rules, "rules")
