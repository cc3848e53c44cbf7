"""Moves load balancers and NAT gateways off a host that is not up, or is draining.

Neither has data, so neither waits for the host to be lost. A deletion does: until then the host may
still have the addresses in use.
"""

from marram.cloud.database import Database
from marram.cloud.ec2.nat_gateways import host_of_gateway, place_gateway
from marram.cloud.ec2.records import NatGateway, NatGatewayStatus, Subnet
from marram.cloud.eks.stopping import is_balancer_stopped
from marram.cloud.elb.observed import BalancerStatus, TargetHealth
from marram.cloud.elb.records import LoadBalancer
from marram.cloud.hosts import host_label, host_state, is_lost, is_up, must_vacate
from marram.cloud.placement import NoCapacity, place_balancer
from marram.cloud.reconciling import Reconciler, transacting
from marram.cloud.record import Record
from marram.cloud.transaction import Transaction
from marram.reconcile.queue import SETTLED, Outcome

TARGETS_AT_ONCE = 500


def network_moves(database: Database) -> list[Reconciler]:
    return [
        transacting(database, "balancer-moves", LoadBalancer, _balancer),
        transacting(database, "nat-moves", NatGateway, _gateway),
    ]


def _balancer(tx: Transaction, id: str) -> Outcome:
    balancer = tx.get(LoadBalancer, id)
    if balancer is None or _may_stay(tx, balancer.host_id):
        return SETTLED
    if balancer.deleting:
        if not is_lost(tx, balancer.host_id):
            return _awaiting(tx, balancer.host_id)
        # What it deletes asks for another pass.
        if seen := tx.all(TargetHealth, load_balancer_id=id):
            for health in seen[:TARGETS_AT_ONCE]:
                tx.delete(health)
            return SETTLED
    else:
        try:
            tx.update(balancer, host_id=place_balancer(tx))
        except NoCapacity as lack:
            _report_stranded(tx, balancer, lack)
            return Outcome(f"another host. {lack}")
    _withdraw(tx, BalancerStatus, id)
    return SETTLED


def _report_stranded(tx: Transaction, balancer: LoadBalancer, lack: NoCapacity) -> None:
    id, host_id = balancer.id, balancer.host_id
    if is_balancer_stopped(tx, id):
        if is_lost(tx, host_id):
            _withdraw(tx, BalancerStatus, id)
    elif not is_up(tx, host_id):
        problem = f"Its host, {host_label(tx, host_id)}, is {host_state(tx, host_id)}. {lack}"
        tx.update(
            tx.get(BalancerStatus, id) or BalancerStatus(id=id), active=False, problem=problem
        )


def _gateway(tx: Transaction, id: str) -> Outcome:
    gateway = tx.get(NatGateway, id)
    if gateway is None or gateway.deleted:
        return SETTLED
    host_id = host_of_gateway(tx, gateway)
    if _may_stay(tx, host_id):
        tx.update(gateway, host_id=host_id)
        return SETTLED
    if gateway.desired == "deleted":
        if not is_lost(tx, host_id):
            return _awaiting(tx, host_id)
    elif other := place_gateway(tx, tx.require(Subnet, gateway.subnet_id)):
        tx.update(gateway, host_id=other)
    else:
        return Outcome("another host. None that is up is in service.")
    _withdraw(tx, NatGatewayStatus, id)
    return SETTLED


def _may_stay(tx: Transaction, host_id: str) -> bool:
    return is_up(tx, host_id) and not must_vacate(tx, host_id)


def _awaiting(tx: Transaction, host_id: str) -> Outcome:
    if is_up(tx, host_id):
        return SETTLED
    return Outcome(f"its host, {host_label(tx, host_id)}, to answer or to be given up as lost")


def _withdraw(tx: Transaction, kind: type[Record], id: str) -> None:
    """What the last host saw says nothing of the next."""
    if status := tx.get(kind, id):
        tx.delete(status)
