"""TLS policies, and quotas."""

from marram.api.elbv2.parameters import refuse_value
from marram.api.operation import Call, Shape, any_resource, operation
from marram.cloud import quotas
from marram.cloud.elb import limits
from marram.cloud.elb.listeners import check_ssl_policy
from marram.cloud.elb.tls_policies import SSL_POLICIES, TLS13_CIPHERS

TYPES = ("application", "network")
QUOTAS = {
    "application-load-balancers": limits.BALANCERS_PER_TYPE,
    "network-load-balancers": limits.BALANCERS_PER_TYPE,
    "listeners-per-application-load-balancer": limits.LISTENERS_PER_BALANCER,
    "listeners-per-network-load-balancer": limits.LISTENERS_PER_BALANCER,
    "certificates-per-application-load-balancer": limits.CERTIFICATES_PER_BALANCER,
    "certificates-per-network-load-balancer": limits.CERTIFICATES_PER_BALANCER,
    "rules-per-application-load-balancer": limits.RULES_PER_BALANCER,
    "condition-values-per-alb-rule": limits.VALUES_PER_RULE,
    "condition-wildcards-per-alb-rule": limits.WILDCARDS_PER_RULE,
    "target-groups": limits.TARGET_GROUPS,
    "target-groups-per-application-load-balancer": limits.GROUPS_PER_BALANCER,
    "target-groups-per-action-on-application-load-balancer": limits.GROUPS_PER_ACTION,
    "target-groups-per-action-on-network-load-balancer": 1,
    "targets-per-target-group": limits.TARGETS_PER_GROUP,
    **{f"targets-per-{type}-load-balancer": n for type, n in limits.TARGETS_PER_BALANCER.items()},
}


@operation("elbv2", "DescribeAccountLimits", access=any_resource, page_key="Name")
def describe_account_limits(call: Call, request: Shape) -> Shape:
    own = (name for name, quota in quotas.QUOTAS.items() if quota.service == "elbv2")
    every = QUOTAS | {name: quotas.limit_of(call.tx, name, call.account) for name in own}
    return {"Limits": [{"Name": name, "Max": str(most)} for name, most in every.items()]}


@operation(
    "elbv2",
    "DescribeSSLPolicies",
    access=any_resource,
    honours=["Names", "LoadBalancerType"],
    page_key="Name",
)
def describe_ssl_policies(call: Call, request: Shape) -> Shape:
    refuse_value(request, "LoadBalancerType", TYPES)
    names = dict.fromkeys(request.get("Names") or SSL_POLICIES)
    return {"SslPolicies": list(map(_policy, names))}


def _policy(name: str) -> Shape:
    check_ssl_policy(name)
    policy = SSL_POLICIES[name]
    ciphers = (*(TLS13_CIPHERS if "TLSv1.3" in policy.protocols else ()), *policy.ciphers)
    return {
        "Name": name,
        "SslProtocols": policy.protocols,
        "Ciphers": [{"Name": cipher, "Priority": rank} for rank, cipher in enumerate(ciphers, 1)],
        "SupportedLoadBalancerTypes": TYPES,
    }
