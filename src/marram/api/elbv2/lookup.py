"""Finds what a request names, and says what IAM must allow for it."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from marram.api.elbv2.parameters import needed as needed
from marram.api.elbv2.parameters import one_of as one_of
from marram.api.elbv2.parameters import refuse_value as refuse_value
from marram.api.elbv2.tagging import requested_tags as requested_tags
from marram.api.elbv2.tagging import tagged as tagged
from marram.api.operation import Access, AccessRule, Call, Shape
from marram.cloud.ec2.records import ElasticIp, Subnet, Vpc
from marram.cloud.elb.records import Listener, LoadBalancer, Rule, TargetGroup
from marram.cloud.elb.routing import is_live
from marram.cloud.iam.policy.variables import Context as Context
from marram.cloud.tags import resource_tag_conditions, tag_conditions
from marram.wire.errors import AwsError, shown

R = TypeVar("R", LoadBalancer, Listener, Rule, TargetGroup)
Networking = TypeVar("Networking", Vpc, Subnet, ElasticIp)


ARN = re.compile(r"arn:[\w-]+:elasticloadbalancing:[\w-]+:\d{12}:([a-z-]+)/[\w/-]{1,256}", re.ASCII)


@dataclass(frozen=True)
class Resource(Generic[R]):
    record: type[R]
    noun: str
    arn_type: str
    member: str
    """Where a request has the ARN of one."""
    not_found: str

    def find(self, call: Call, arn: str) -> R | None:
        if arn_type(arn) != self.arn_type:
            raise AwsError("ValidationError", f"{shown(arn)} is not a valid {self.noun} ARN.")
        found = call.tx.get(self.record, arn.rpartition("/")[2])
        if found is None or not is_live(call.tx, found):
            return None
        mine = (found.account, found.region, found.arn) == (call.account, call.region, arn)
        return found if mine else None

    def require(self, call: Call, arn: str) -> R:
        return self.find(call, arn) or self._missing(arn)

    def of(self, call: Call, request: Shape) -> R:
        return self.require(call, request[self.member])

    def require_all(self, call: Call, arns: Iterable[str]) -> list[R]:
        return [self.require(call, arn) for arn in dict.fromkeys(arns)]

    def all(self, call: Call, **fields: str) -> list[R]:
        scope = {"account": call.account, "region": call.region}
        return call.tx.all(self.record, deleting=False, **scope, **fields)

    def named(self, call: Call, names: Iterable[str]) -> list[R]:
        return [
            next(iter(self.all(call, name=name)), None) or self._missing(name)
            for name in dict.fromkeys(names)
        ]

    def access_to(self, call: Call, arn: str, context: Context | None = None) -> Access:
        found = self.find(call, arn)
        tags = resource_tag_conditions("elasticloadbalancing", found.tags if found else {})
        return Access(arn, {**tags, **(context or {})})

    def access(self, conditions: Callable[[Shape], Context] = lambda request: {}) -> AccessRule:
        """For an operation on the one that `member` names."""
        return lambda call, request: [
            self.access_to(call, request[self.member], conditions(request))
        ]

    def _missing(self, name: str) -> R:
        raise AwsError(self.not_found, f"The {self.noun} {shown(name)} does not exist.")


BALANCER = Resource(
    LoadBalancer, "load balancer", "loadbalancer", "LoadBalancerArn", "LoadBalancerNotFound"
)
GROUP = Resource(
    TargetGroup, "target group", "targetgroup", "TargetGroupArn", "TargetGroupNotFound"
)
LISTENER = Resource(Listener, "listener", "listener", "ListenerArn", "ListenerNotFound")
RULE = Resource(Rule, "listener rule", "listener-rule", "RuleArn", "RuleNotFound")


def arn_type(arn: str) -> str | None:
    match = ARN.fullmatch(arn)
    return match[1] if match else None


def resource_for(arn: str) -> Resource[Any]:
    resources: tuple[Resource[Any], ...] = (BALANCER, GROUP, LISTENER, RULE)
    for resource in resources:
        if resource.arn_type == arn_type(arn):
            return resource
    message = f"{shown(arn)} is not the ARN of a load balancer, target group, listener or rule."
    raise AwsError("ValidationError", message)


def from_ec2(call: Call, kind: type[Networking], id: str, code: str) -> Networking:
    found = call.tx.get(kind, id)
    if not found or found.deleting or (found.account, found.region) != (call.account, call.region):
        raise AwsError(code, f"The {kind.kind} {shown(id)} does not exist.")
    return found


def creation(action: str, request: Shape, on: Access, future_arn: str) -> Iterable[Access]:
    """Making something with tags needs the right to tag it too."""
    tags = tag_conditions(requested_tags(request), None)
    yield Access(on.resource, {**on.context, **tags})
    if tags:
        context = {**tags, "elasticloadbalancing:CreateAction": [action]}
        yield Access(future_arn, context, "elasticloadbalancing:AddTags")


def future_arn(call: Call, path: str) -> str:
    return f"arn:aws:elasticloadbalancing:{call.region}:{call.account}:{path}/*"


def condition_keys(**values: Iterable[str | None]) -> Context:
    """The service's own keys, less those for which the request has no value."""
    keys = {name: list(filter(None, items)) for name, items in values.items()}
    return {f"elasticloadbalancing:{name}": items for name, items in keys.items() if items}
