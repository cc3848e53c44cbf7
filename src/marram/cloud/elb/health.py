"""The states of load balancers and targets in AWS's terms, from what their host has seen."""

from typing import NamedTuple

from marram.cloud.eks.stopping import is_balancer_stopped
from marram.cloud.elb.observed import BalancerStatus, TargetHealth
from marram.cloud.elb.records import LoadBalancer, Target
from marram.cloud.elb.routing import in_enabled_zone, is_own_address, is_switched_off
from marram.cloud.transaction import Transaction


class Verdict(NamedTuple):
    state: str
    reason: str | None = None
    description: str | None = None


NOT_REGISTERED = Verdict(
    "unused", "Target.NotRegistered", "Target is not registered to the target group"
)
NO_BALANCER = Verdict(
    "unused",
    "Target.NotInUse",
    "Target group is not configured to receive traffic from the load balancer",
)
OTHER_ZONE = Verdict(
    "unused",
    "Target.NotInUse",
    "Target is in an Availability Zone that is not enabled for the load balancer",
)
SWITCHED_OFF = Verdict("unused", "Target.InvalidState", "Target is in the stopped state")
OWN_ADDRESS = Verdict(
    "unused",
    "Target.IpUnusable",
    "The IP address cannot be used as a target, as it is in use by a load balancer",
)
DRAINING = Verdict(
    "draining", "Target.DeregistrationInProgress", "Target deregistration is in progress"
)
REGISTERING = Verdict("initial", "Elb.RegistrationInProgress", "Target registration is in progress")
FIRST_CHECK = Verdict("initial", "Elb.InitialHealthChecking", "Initial health checks in progress")


def balancer_state(tx: Transaction, balancer: LoadBalancer) -> tuple[str, str | None]:
    """The state's code, and the reason for it."""
    if is_balancer_stopped(tx, balancer.id):
        return "provisioning", "It is stopped, with the cluster that it was made for."
    status = tx.get(BalancerStatus, balancer.id) or BalancerStatus(id=balancer.id)
    if status.problem:
        return "active_impaired" if status.active else "failed", status.problem
    return "active" if status.active else "provisioning", None


def health_of(tx: Transaction, balancer: LoadBalancer | None, target: Target) -> Verdict:
    """`balancer` is the one that the target's group serves."""
    if target.draining_until:
        return DRAINING
    if balancer is None:
        return NO_BALANCER
    if is_switched_off(tx, target):
        return SWITCHED_OFF
    if not in_enabled_zone(balancer, target):
        return OTHER_ZONE
    if is_own_address(balancer, target):
        return OWN_ADDRESS
    status = tx.get(BalancerStatus, balancer.id)
    if status is None or not status.active:
        return REGISTERING
    seen = tx.get(TargetHealth, target.id)
    if seen is None or seen.load_balancer_id != balancer.id:
        return FIRST_CHECK
    return Verdict(seen.state, seen.reason, seen.description)
