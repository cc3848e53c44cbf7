"""The default quotas, and AWS's limits on the parts of one load balancer, which hold here too."""

from marram.wire.errors import AwsError

BALANCERS_PER_TYPE = 500
TARGET_GROUPS = 10_000
LISTENERS_PER_BALANCER = 50
RULES_PER_BALANCER = 100
CERTIFICATES_PER_BALANCER = 25
"""Default rules and default certificates do not count."""
GROUPS_PER_BALANCER = 100
GROUPS_PER_ACTION = 5
TARGETS_PER_GROUP = 1000
TARGETS_PER_BALANCER = {"application": 1000, "network": 3000}
VALUES_PER_RULE = 5
WILDCARDS_PER_RULE = 6


def check_limit(code: str, count: int, limit: int, things: str) -> None:
    if count > limit:
        raise AwsError(code, f"That makes {count} {things}, and the limit is {limit}.")
