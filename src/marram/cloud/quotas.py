"""How much each account may have and ask, in one table.

A quota counts all regions together: any region's name works, and they share the same hosts.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from marram.cloud.elb.limits import BALANCERS_PER_TYPE, TARGET_GROUPS
from marram.cloud.record import KINDS, Record
from marram.cloud.transaction import Transaction
from marram.store.interface import ABSENT
from marram.wire.errors import AwsError

REQUEST_RATE = "requests-per-second"
EVERY_ACCOUNT = "all"


class ChosenQuotas(Record, frozen=True, kw_only=True):
    """The operator's values. The `id` is an account's, or EVERY_ACCOUNT."""

    kind = "quotas"

    limits: dict[str, int] = {}


@dataclass(frozen=True)
class Quota:
    default: int
    service: str
    kind: str
    code: str
    counts: Callable[[Any], object] = lambda record: True


def _of_type(type: str) -> Callable[[Any], bool]:
    return lambda balancer: balancer.type == type


QUOTAS: Mapping[str, Quota] = {
    "clusters": Quota(1000, "eks", "cluster", "ResourceLimitExceededException"),
    "nodegroups": Quota(5000, "eks", "nodegroup", "ResourceLimitExceededException"),
    "instances": Quota(
        20_000, "ec2", "instance", "InstanceLimitExceeded", lambda i: i.desired != "terminated"
    ),
    "vpcs": Quota(1000, "ec2", "vpc", "VpcLimitExceeded"),
    "subnets": Quota(10_000, "ec2", "subnet", "SubnetLimitExceeded"),
    "route-tables": Quota(10_000, "ec2", "route-table", "RouteTableLimitExceeded"),
    "network-acls": Quota(10_000, "ec2", "network-acl", "NetworkAclLimitExceeded"),
    "internet-gateways": Quota(1000, "ec2", "internet-gateway", "InternetGatewayLimitExceeded"),
    "nat-gateways": Quota(
        500, "ec2", "natgateway", "NatGatewayLimitExceeded", lambda n: n.desired != "deleted"
    ),
    "elastic-ips": Quota(500, "ec2", "elastic-ip", "AddressLimitExceeded"),
    "security-groups": Quota(10_000, "ec2", "security-group", "SecurityGroupLimitExceeded"),
    "network-interfaces": Quota(
        50_000, "ec2", "network-interface", "NetworkInterfaceLimitExceeded"
    ),
    "key-pairs": Quota(5000, "ec2", "key-pair", "KeyPairLimitExceeded"),
    "launch-templates": Quota(10_000, "ec2", "launch-template", "ResourceLimitExceeded"),
    "volumes": Quota(50_000, "ec2", "volume", "VolumeLimitExceeded"),
    "snapshots": Quota(50_000, "ec2", "snapshot", "SnapshotLimitExceeded"),
    "application-load-balancers": Quota(
        BALANCERS_PER_TYPE,
        "elbv2",
        "load-balancer",
        "TooManyLoadBalancers",
        _of_type("application"),
    ),
    "network-load-balancers": Quota(
        BALANCERS_PER_TYPE, "elbv2", "load-balancer", "TooManyLoadBalancers", _of_type("network")
    ),
    "target-groups": Quota(TARGET_GROUPS, "elbv2", "target-group", "TooManyTargetGroups"),
    "users": Quota(5000, "iam", "user", "LimitExceeded"),
    "groups": Quota(1000, "iam", "group", "LimitExceeded"),
    "roles": Quota(10_000, "iam", "role", "LimitExceeded"),
    "policies": Quota(10_000, "iam", "policy", "LimitExceeded"),
    "instance-profiles": Quota(10_000, "iam", "instance-profile", "LimitExceeded"),
    "oidc-providers": Quota(1000, "iam", "oidc-provider", "LimitExceeded"),
    "certificates": Quota(10_000, "acm", "certificate", "LimitExceededException"),
    "repositories": Quota(10_000, "ecr", "ecr-repository", "LimitExceededException"),
    "kms-keys": Quota(10_000, "kms", "kms-key", "LimitExceededException"),
    "kms-aliases": Quota(10_000, "kms", "kms-alias", "LimitExceededException"),
    "log-groups": Quota(10_000, "logs", "log-group", "LimitExceededException"),
}
DEFAULTS: Mapping[str, int] = {REQUEST_RATE: 5000} | {n: q.default for n, q in QUOTAS.items()}


def limit_of(tx: Transaction, name: str, account: str) -> int:
    for id in (account, EVERY_ACCOUNT):
        if (chosen := tx.get(ChosenQuotas, id)) and name in chosen.limits:
            return chosen.limits[name]
    return DEFAULTS[name]


def usage_of(tx: Transaction, name: str, account: str) -> int:
    quota = QUOTAS[name]
    return sum(_counts(quota, record) for record in tx.all(KINDS[quota.kind], account=account))


def require_room(tx: Transaction, name: str, account: str, more: int = 1) -> None:
    """For what is made other than in an operation's own transaction, which `check_quotas` sees."""
    quota, limit = QUOTAS[name], limit_of(tx, name, account)
    # Only an account that is near its quota pays for a true count.
    if tx.count_stored(KINDS[quota.kind], "account", account) + len(tx.writes) + more <= limit:
        return
    if (total := usage_of(tx, name, account) + more) > limit:
        raise AwsError(
            quota.code,
            f"That would make {total} {name} in the account {account}, and its quota is {limit}. "
            f"Delete some, or have the operator run `marram account set-quota {name} NUMBER`.",
        )


def check_quotas(tx: Transaction, service: str) -> None:
    """Refuse what an operation has just made, if it passes a quota of its own service.

    What it makes of another service's, such as a cluster's security group, only counts.
    """
    made = [record for key, record in tx.writes.items() if record and tx.expected[key] == ABSENT]
    for name, quota in QUOTAS.items() if made else ():
        if quota.service == service:
            for account in {record.account for record in made if _counts(quota, record)}:
                require_room(tx, name, account, more=0)


def _counts(quota: Quota, record: Record) -> bool:
    return record.kind == quota.kind and not record.deleting and bool(quota.counts(record))
