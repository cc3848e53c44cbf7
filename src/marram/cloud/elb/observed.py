"""What a host sees of its load balancers, written only when it changes.

The leader speaks for a host that is not up, and withdraws the status when a load balancer moves.
"""

from collections.abc import Iterable
from typing import Literal

from marram.cloud.ec2.records import NetworkInterface
from marram.cloud.elb.records import LoadBalancer
from marram.cloud.record import Record


class BalancerStatus(Record, frozen=True, kw_only=True):
    """Under its load balancer's id. A load balancer that has none is provisioning.

    The host writes it before it makes anything, and deletes it when nothing is left.
    """

    kind = "load-balancer-status"

    active: bool = False
    """Whether its HAProxy runs."""
    problem: str | None = None
    """Why it did not start or, if it is active, why the last change is not in effect."""
    interface_ids: tuple[str, ...] = ()
    """Those that may have a link on the host."""

    def uses(self) -> Iterable[str]:
        return [LoadBalancer.key_of(self.id), *map(NetworkInterface.key_of, self.interface_ids)]


class TargetHealth(Record, frozen=True, kw_only=True):
    """Under its target's id, and owned by it. A target in use that has none is `initial`."""

    kind = "target-health"

    load_balancer_id: str
    state: Literal["healthy", "unhealthy"]
    reason: str | None = None
    """AWS's code, such as `Target.Timeout`. This and the description are set unless healthy."""
    description: str | None = None
