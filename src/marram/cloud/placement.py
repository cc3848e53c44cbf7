"""Chooses a host by zone and the ledger of reserved memory, never by what happens to be free."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import get_args

from marram.cloud.ec2.drivers import driver_for, driver_objection, reservation_mib
from marram.cloud.ec2.instance_types import GpuNeed
from marram.cloud.ec2.records import DriverName, Instance
from marram.cloud.eks.records import Member
from marram.cloud.eks.stopping import ClusterStop
from marram.cloud.elb.records import LoadBalancer
from marram.cloud.gpus import NoGpus, choose_gpus, gpus_again
from marram.cloud.hosts import host_state, is_up
from marram.cloud.installation import Host
from marram.cloud.transaction import Transaction

MEMBER_MEMORY_MIB = 512
BALANCER_MEMORY_MIB = 64


class NoCapacity(Exception):
    pass


@dataclass(frozen=True)
class Demand:
    """What an instance needs of its host."""

    memory_mib: int
    zone: str | None = None
    host_id: str | None = None
    """The only one that will do."""
    gpus: GpuNeed | None = None
    driver: DriverName = "container"
    account: str | None = None


def reserved_mib(tx: Transaction, host: Host) -> float:
    machines = sum(
        reservation_mib(host, d, tx.total(Instance, "memory_mib", "ledger_entries", (host.id, d)))
        for d in get_args(DriverName)
    )
    members = MEMBER_MEMORY_MIB * len(tx.all(Member, host_id=host.id, stopped=False))
    stopped = {id for stop in tx.all(ClusterStop) for id in stop.balancer_ids}
    balancers = {each.id for each in tx.all(LoadBalancer, host_id=host.id)} - stopped
    return machines + members + BALANCER_MEMORY_MIB * len(balancers)


def require_right_to_machines(tx: Transaction, account: str, code: str) -> None:
    """`code` is what the calling service refuses with."""
    driver_for(tx, account, {}, code)


def hosts_for(tx: Transaction, zone: str | None = None) -> list[Host]:
    """Those that take new work. A zone that has no host in service borrows all the others."""
    return [host for host in _in_service(tx, zone) if is_up(tx, host.id)]


def place(tx: Transaction, demand: Demand) -> str:
    """The id of a host with room for one more running instance."""
    if demand.host_id:
        hosts = [host for host in [tx.get(Host, demand.host_id)] if host]
    else:
        hosts = _in_service(tx, demand.zone)
    return _emptiest(tx, hosts, lambda host: _first_objection(tx, host, demand))


def gpus_for(
    tx: Transaction, host_id: str, demand: Demand, former: Collection[str] = ()
) -> tuple[str, ...]:
    """The addresses of those that it gets on the host that `place` chose."""
    host, virtual = tx.require(Host, host_id), demand.driver == "vm"
    return choose_gpus(tx, host, demand.gpus, virtual=virtual, former=former)


def place_machine(tx: Transaction, memory_mib: int) -> str:
    return place(tx, Demand(memory_mib))


def place_member(tx: Transaction, besides: Collection[str] = ()) -> str:
    """On none of the hosts `besides`, and in another zone than theirs if one has room."""
    hosts = [host for host in _in_service(tx, None) if host.id not in besides]
    taken = {host.zone for host in tx.all(Host) if host.id in besides}
    with suppress(NoCapacity):
        return _with_room(tx, [host for host in hosts if host.zone not in taken], MEMBER_MEMORY_MIB)
    return _with_room(tx, hosts, MEMBER_MEMORY_MIB)


def place_balancer(tx: Transaction) -> str:
    return _with_room(tx, _in_service(tx, None), BALANCER_MEMORY_MIB)


def require_room_again(
    tx: Transaction,
    members: Iterable[Member],
    instances: Iterable[Instance],
    balancers: Iterable[LoadBalancer],
) -> dict[str, tuple[str, ...]]:
    """For what was stopped to run again, each on the host that it has. Gives instances' GPUs."""
    members, instances, balancers = list(members), list(instances), list(balancers)
    for host_id in [each.host_id for part in (members, instances, balancers) for each in part]:
        if tx.get(Host, host_id) is None:
            raise NoCapacity(f"The host {host_id} was removed, and what it had has not yet moved.")
    try:
        gpus = gpus_again(tx, instances)
    except NoGpus as lack:
        raise NoCapacity(f"An instance's GPUs are not free. {lack}") from None
    needed: defaultdict[str, float] = defaultdict(float)
    for member in members:
        needed[member.host_id] += MEMBER_MEMORY_MIB
    for instance in instances:
        host = tx.require(Host, instance.host_id)
        needed[host.id] += reservation_mib(host, instance.driver, instance.memory_mib)
    for balancer in balancers:
        needed[balancer.host_id] += BALANCER_MEMORY_MIB
    for host_id, mib in needed.items():
        _with_room(tx, [tx.require(Host, host_id)], mib)
    return gpus


def _lacks_memory(tx: Transaction, host: Host, demand: Demand) -> str | None:
    return _shortfall(tx, host, reservation_mib(host, demand.driver, demand.memory_mib))


def _lacks_gpus(tx: Transaction, host: Host, demand: Demand) -> str | None:
    try:
        gpus_for(tx, host.id, demand)
    except NoGpus as lack:
        return str(lack)
    return None


def _bars_driver(tx: Transaction, host: Host, demand: Demand) -> str | None:
    return driver_objection(tx, host, demand.driver, demand.account)


MACHINE_CHECKS: tuple[Callable[[Transaction, Host, Demand], str | None], ...] = (
    _bars_driver,
    _lacks_gpus,
    _lacks_memory,
)
"""Each says in a sentence why a host cannot take an instance, if it cannot."""


def _first_objection(tx: Transaction, host: Host, demand: Demand) -> str | None:
    return next(filter(None, (check(tx, host, demand) for check in MACHINE_CHECKS)), None)


def _in_service(tx: Transaction, zone: str | None) -> list[Host]:
    hosts = tx.all(Host, draining=False, deleting=False)
    return [host for host in hosts if zone and zone.endswith(host.zone)] or hosts


def _with_room(tx: Transaction, hosts: list[Host], mib: float) -> str:
    return _emptiest(tx, hosts, lambda host: _shortfall(tx, host, mib))


def _shortfall(tx: Transaction, host: Host, mib: float) -> str | None:
    free = host.memory_mib - reserved_mib(tx, host)
    return f"It would reserve {mib:.0f} MiB, and {free:.0f} are left." if mib > free else None


def _emptiest(tx: Transaction, hosts: list[Host], objection: Callable[[Host], str | None]) -> str:
    if len(hosts) > 1:
        hosts = sorted(hosts, key=lambda host: reserved_mib(tx, host) - host.memory_mib)
    causes = []
    for host in hosts:
        state = host_state(tx, host.id)
        cause = objection(host) if state == "ready" else f"The host is {state}."
        if cause is None:
            return host.id
        causes.append(f"On {host.name}: {cause}" if host.address else cause)
    raise NoCapacity(" ".join(["No host has room.", *(causes or ["None is in service."])]))
